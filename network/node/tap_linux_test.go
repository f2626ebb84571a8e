package node_test

import (
	"io"
	"net/netip"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

func openTAP(t *testing.T, ns netns.Namespace, name string) (tap *os.File) {
	if err := unix.Access("/dev/net/tun", unix.R_OK|unix.W_OK); err != nil {
		testenv.Missing(t, "/dev/net/tun: "+err.Error())
	}
	request, err := unix.NewIfreq(name)
	require.NoError(t, err)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	require.NoError(t, ns.Do(func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err == nil {
			err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
			tap = os.NewFile(uintptr(fd), name)
		}
		return err
	}))
	t.Cleanup(func() { _ = tap.Close() })
	return tap
}

// The test moves Ethernet frames between the TAP and a guest's kernel, as a
// virtual machine monitor does.
func TestGuestBehindATAPDevice(t *testing.T) {
	m := newMachine(t).start()
	vm, err := netns.Add("vm")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, vm.Delete()) })
	guest := netns.Link{Name: "guesttap", Peer: vm, Subnets: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/30")}}
	require.NoError(t, m.Attach(t.Context(), sandboxOn(guest, withKey(allowOnly(apiName, other), "hunter2"))))

	tap, card := openTAP(t, netns.Host, guest.Name), openTAP(t, vm, "eth0")
	require.NoError(t, guest.Up())
	// Hiding the files' own methods makes each read one write.
	go func() { _, _ = io.Copy(struct{ io.Writer }{tap}, struct{ io.Reader }{card}) }()
	go func() { _, _ = io.Copy(struct{ io.Writer }{card}, struct{ io.Reader }{tap}) }()

	require.Equal(t, server, m.lookUp(guest, apiName))
	require.Empty(t, m.lookUp(guest, otherName))
	require.Equal(t, "key=hunter2", m.curl(guest, m.CACert()))
	require.True(t, m.reaches(guest, other))
	require.False(t, m.reaches(guest, server))
	require.NoError(t, m.Apply(t.Context(), guest.Name, 2, allowOnly()))
	require.False(t, m.reaches(guest, other))
}
