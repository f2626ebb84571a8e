package confine_test

import (
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

// netcheckVariable has the program under test, in the copy that has namespaces of its own.
const netcheckVariable = "E2BNET_TEST_NETCHECK"

// The other tests of netcheck have namespaces with one user. These need several.
func TestWithSeveralUsers(t *testing.T) {
	netcheck := os.Getenv(netcheckVariable)
	if netcheck == "" {
		runInNamespaces(t)
		return
	}
	require.NoError(t, netns.Host.IP("link set lo up"))
	dir, err := os.MkdirTemp("", "")
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	shell := func(t *testing.T, script string) string {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
		cmd.Dir, cmd.Env = dir, []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "HOME=" + dir}
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	shell(t, "chmod 755 .; cp "+netcheck+" netcheck")

	t.Run("root keeps owners", func(t *testing.T) {
		assert.Equal(t, "1234:4321\n", shell(t, `touch file; tar -cf file.tar --owner 1234 --group 4321 file; rm file
			netcheck run tar -xf file.tar; stat -c %u:%g file`))
	})
	t.Run("root runs apt", func(t *testing.T) {
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if filepath.Base(r.URL.Path) != "Packages" {
				w.WriteHeader(http.StatusNotFound)
			}
			_, _ = io.WriteString(w, "Package: tool\nVersion: 1\nArchitecture: all\nFilename: tool.deb\nSize: 1\n")
		}))
		defer server.Close()
		require.NoError(t, os.WriteFile(dir+"/root.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644))
		output := shell(t, `for dir in /etc/apt /var/lib/apt /var/cache/apt; do mount -t tmpfs -o mode=755 none $dir; done
			mkdir /etc/apt/apt.conf.d /etc/apt/preferences.d /etc/apt/sources.list.d
			echo 'deb [trusted=yes] https://example.com/ repo/' >/etc/apt/sources.list
			netcheck run -service example.com:443=`+server.Listener.Addr().String()+` -allow 'GET https://example.com/*' -upstream-ca root.pem apt-get update
			apt-cache show tool`)
		assert.Contains(t, output, "Package: tool")
		assert.NotRegexp(t, `(?m)^(W|E|netcheck):`, output)
	})
	t.Run("a user's ssh reads root's settings", func(t *testing.T) {
		output := shell(t, `mount -t tmpfs -o mode=755 none /etc/ssh; mkdir /etc/ssh/ssh_config.d
			echo 'Include ssh_config.d/*.conf' >/etc/ssh/ssh_config
			printf 'Port 2222\nInclude "%s/more"\n' "$PWD" >linked; ln -s "$PWD/linked" /etc/ssh/ssh_config.d/10.conf; echo 'User git' >more
			printf 'user:x:1000:1000::/nonexistent:/bin/sh\n' >passwd; mount --bind passwd /etc/passwd
			setpriv --reuid 1000 --regid 1000 --clear-groups netcheck run ssh -TG git.test`)
		assert.Contains(t, output, "\nport 2222\n")
		assert.Contains(t, output, "\nuser git\n")
	})
}

func runInNamespaces(t *testing.T) {
	for _, program := range []string{"apt-get", "tar", "ssh", "setpriv", "mount"} {
		testenv.Program(t, program)
	}
	ids := []syscall.SysProcIDMap{{Size: 1 << 16}}
	attr := &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: true,
	}
	ip, err := netns.LookPath("ip")
	if err == nil {
		trial := exec.Command(ip, "link", "set", "lo", "up")
		trial.SysProcAttr = attr
		err = trial.Run()
	}
	if err != nil {
		testenv.Missing(t, "it takes ip and root to make namespaces with several users: "+err.Error())
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), netcheckVariable+"="+exampletest.Build(t, "../..")), attr
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name()+" ")
}
