package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/internal/testkit/docs"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/network"
)

// TestDenyLogSuggestAllow uses examples/firewall, whose sandboxes send real packets.
func TestDenyLogSuggestAllow(t *testing.T) {
	u := newUser(t, "curl")
	u.serveInternet()
	u.zone.Set("example.com", serverIP)
	server := exampletest.Start(t, exec.Command(exampletest.Build(t, "../firewall"), "-resolver", resolverAddress))
	require.NoError(t, os.Symlink(u.self, filepath.Join(u.home, "netcheck")))
	u.env = append(u.env, "E2B_API_URL="+server.URL, "E2B_API_KEY="+exampletest.AdminKey, "PATH="+u.home+":"+os.Getenv("PATH")+":/usr/sbin:/sbin")
	shell := func(script string) *exec.Cmd {
		cmd := u.program("sh", "-c", `sudo() { "$@"; }; `+script)
		cmd.SysProcAttr = nil // the test is root of its namespaces
		return cmd
	}

	t.Run("the README's steps", func(t *testing.T) {
		got := finish(t, shell("set -e\n"+docs.Find(t, "README.md", "netcheck allow")))
		assert.Equal(t, result{0, got.out, ""}, got)
		assert.Regexp(t, `(?s)^403\n.*denied .* example.com:80\n.*\n  example.com\n200\n403\n$`, got.out)
	})

	client, err := e2bclient.New(e2bclient.Options{APIURL: server.URL, APIKey: network.NewSecret(exampletest.AdminKey)})
	require.NoError(t, err)

	t.Run("following a sandbox that denies only a range", func(t *testing.T) {
		config := network.Config{Egress: network.Egress{DenyOut: []string{"203.0.113.0/24"}}}
		sb, err := client.Create(t.Context(), e2bclient.CreateOptions{TemplateID: "base", Timeout: time.Hour, Network: config})
		require.NoError(t, err)
		fetch := "ip netns exec e2bnet-" + sb.ID + " curl -fs http://" + serverIP + ":8080/"
		follower := shell(fetch + "; exec netcheck log -f " + sb.ID)
		out, err := follower.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, follower.Start())
		require.NoError(t, out.(*os.File).SetReadDeadline(time.Now().Add(time.Minute)))
		line, err := bufio.NewReader(out).ReadString('\n')
		require.NoError(t, err)
		_, entry, _ := strings.Cut(strings.TrimSpace(line), "add the entry ")
		assert.Equal(t, result{0, "from " + serverIP + ":8080\n", ""}, finish(t, shell("netcheck allow "+sb.ID+" "+entry+" && "+fetch)))
		require.NoError(t, client.Kill(t.Context(), sb.ID))
		require.NoError(t, follower.Wait())
	})

	t.Run("following", func(t *testing.T) {
		sb, err := client.Create(t.Context(), e2bclient.CreateOptions{TemplateID: "base", Timeout: time.Hour, Network: allowing("other.test")})
		require.NoError(t, err)
		follower := shell("exec netcheck log -f " + sb.ID)
		out, err := follower.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, follower.Start())
		require.NoError(t, out.(*os.File).SetReadDeadline(time.Now().Add(time.Minute)))
		lines := bufio.NewScanner(out)

		for want, target := range map[string]string{
			"web.test":         "--resolve web.test:80:" + serverIP + " http://web.test/", // the gateway denies it
			"203.0.113.7:8080": "http://203.0.113.7:8080/",                                // the kernel does
		} {
			fetch := func() int { return finish(t, shell("ip netns exec e2bnet-"+sb.ID+" curl -fs "+target)).status }
			require.NotZero(t, fetch())
			denied := time.Now()
			for !strings.Contains(lines.Text(), want) {
				require.True(t, lines.Scan(), lines.Err())
			}
			t.Logf("after %v: %s", time.Since(denied), lines.Text())
			entry := regexp.MustCompile(`denied .*; to allow it, add the entry "(.*)"$`).FindStringSubmatch(lines.Text())
			require.Equal(t, []string{want}, entry[min(1, len(entry)):])

			require.Equal(t, result{}, finish(t, shell("netcheck allow -for 1m "+sb.ID+" "+entry[1])))
			assert.Zero(t, fetch())
			info, err := client.Get(t.Context(), sb.ID)
			require.NoError(t, err)
			assert.WithinDuration(t, time.Now(), info.Network.NextExpiry(), time.Minute)
			require.Equal(t, result{}, finish(t, shell("netcheck revoke "+sb.ID+" "+entry[1])))
			assert.NotZero(t, fetch())
		}

		got := finish(t, shell("netcheck allow "+sb.ID+" '*.web.test' && netcheck revoke "+sb.ID+" a.web.test"))
		assert.Equal(t, 1, got.status)
		assert.Contains(t, got.errOut, "*.web.test")

		require.NoError(t, client.Kill(t.Context(), sb.ID))
		for lines.Scan() {
			t.Log(lines.Text())
		}
		require.NoError(t, lines.Err())
		require.NoError(t, follower.Wait())
	})
}
