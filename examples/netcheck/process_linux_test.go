package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
)

func TestTheCommandKeepsWhatIsTheUsers(t *testing.T) {
	u := newUser(t)
	extra, err := os.Open(u.write("extra", "descriptor 3\n"))
	require.NoError(t, err)
	defer extra.Close()
	cmd := u.command([]string{"-allow", "GET https://web.test/"},
		`id -u; id -g; cat; cat <&3; mkdir dir; touch dir/made; ln dir/made made; ls "$TMPDIR"/*; grep -c KEY---- "$SSL_CERT_FILE" || exit 42`)
	cmd.Stdin, cmd.ExtraFiles = strings.NewReader("input\n"), []*os.File{extra}
	assert.Equal(t, result{42, "1000\n1001\ninput\ndescriptor 3\nroots.pem\n0\n", ""}, finish(t, cmd))
	assert.FileExists(t, filepath.Join(u.home, "made"))
	assert.Empty(t, finish(t, u.program("sh", "-c", `ls "$TMPDIR"`)).out, "the bundle is removed")

	for _, script := range []string{"ls /proc/self/fd", "env | sort", "grep -E '^(Cap(Inh|Prm|Eff|Amb)|SigIgn|SigBlk)' /proc/self/status", "ulimit -n; umask"} {
		assert.Equal(t, finish(t, u.program("sh", "-ec", script)), u.run(script))
	}
	assert.Equal(t, 128+int(syscall.SIGKILL), u.run("kill -KILL $$").status)
	for command, status := range map[string]int{"no-such-command": 127, "./missing": 127, "./extra": 126} {
		got := finish(t, u.program(u.self, "run", command))
		assert.Equal(t, status, got.status, command)
		assert.Contains(t, got.errOut, fmt.Sprintf("cannot run %q", command))
	}
}

func TestSignalsReachTheCommand(t *testing.T) {
	u := newUser(t)
	// Under nohup, children would inherit an ignored SIGHUP. A handler is not inherited.
	_, stop := signal.NotifyContext(t.Context(), syscall.SIGHUP)
	defer stop()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGKILL} {
		cmd := u.command(nil, "echo ready; exec sleep 600")
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		_, err = bufio.NewReader(out).ReadString('\n')
		require.NoError(t, err)
		require.NoError(t, cmd.Process.Signal(signal))
		require.NoError(t, out.(*os.File).SetReadDeadline(time.Now().Add(netnstest.Patience)))
		_, err = io.ReadAll(out)
		require.NoError(t, err, "the command outlived %v", signal)
		if _ = cmd.Wait(); signal != syscall.SIGKILL {
			assert.Equal(t, 128+int(signal), cmd.ProcessState.ExitCode())
		}
	}
}

// onTerminal starts a program on a new terminal. It returns the keyboard, and a function
// that reads the screen up to some text.
func onTerminal(t *testing.T, cmd *exec.Cmd) (keyboard io.StringWriter, await func(text string)) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = master.Close() })
	raw, err := master.SyscallConn()
	require.NoError(t, err)
	var number uint32
	require.NoError(t, raw.Control(func(fd uintptr) {
		require.NoError(t, unix.IoctlSetPointerInt(int(fd), unix.TIOCSPTLCK, 0))
		number, err = unix.IoctlGetUint32(int(fd), unix.TIOCGPTN)
		require.NoError(t, err)
	}))
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)
	defer terminal.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = terminal, terminal, terminal, true
	require.NoError(t, cmd.Start())
	screen := bufio.NewReader(master)
	return master, func(text string) {
		t.Helper()
		require.NoError(t, master.SetReadDeadline(time.Now().Add(time.Minute)))
		for seen := ""; !strings.Contains(seen, text); {
			c, err := screen.ReadByte()
			require.NoError(t, err, "no %q in %q", text, seen)
			seen += string(c)
		}
	}
}

func TestCtrlCReachesTheCommandOnce(t *testing.T) {
	u := newUser(t, "python3")
	// netcheck forwards in order, so a second SIGINT would be pending before SIGTERM is.
	cmd := u.command(nil, `exec python3 -c 'import os, signal as s
s.pthread_sigmask(s.SIG_BLOCK, [s.SIGINT, s.SIGTERM])
print("ready", os.isatty(0), flush=True)
s.sigwait([s.SIGINT])
os.kill(os.getppid(), s.SIGTERM)
s.sigwait([s.SIGTERM])
exit(8 if s.sigpending() else 7)'`)
	keyboard, await := onTerminal(t, cmd)
	await("ready True")
	_, _ = keyboard.WriteString("\x03")
	_ = cmd.Wait()
	assert.Equal(t, 7, cmd.ProcessState.ExitCode())
}

func TestASignalForNetcheckAloneIsPassedOnInATerminal(t *testing.T) {
	cmd := newUser(t).command(nil, "echo ready; exec sleep 60")
	_, await := onTerminal(t, cmd)
	await("ready")
	require.NoError(t, cmd.Process.Signal(syscall.SIGINT))
	_ = cmd.Wait()
	assert.Equal(t, 128+int(syscall.SIGINT), cmd.ProcessState.ExitCode())
}

func TestJobControlWorksInAnInteractiveShell(t *testing.T) {
	u := newUser(t, "bash", "curl")
	u.serveInternet()
	u.env = append(u.env, "PS1=prompt>", "TERM=dumb")
	shell := u.program("bash", "--norc", "-i")
	keyboard, await := onTerminal(t, shell)
	const run = "$NETCHECK run -resolver " + resolverAddress + " -allow web.test -- sh -c "
	for _, step := range [][2]string{
		{run + "'kill -TSTP $$; curl -s http://web.test/; exit 5'; echo status $?\n", "status 148"},
		{"fg; echo status $?\n", "from web.test\r\nstatus 5"},
		{run + "'echo $((6*7)); read line; echo got $line'\n", "42"},
		{"\x1a", "Stopped"},
		{"fg\ntext\n", "got text"},
		// Ctrl-C ends the whole loop.
		{"for i in 1 2; do " + run + "'echo $((6*8)); exec sleep 600'; done\n", "48"},
		{"\x03", "prompt>"},
		{"echo status $?\n", "status 130"},
	} {
		_, _ = keyboard.WriteString(step[0])
		await(step[1])
	}
	_, _ = keyboard.WriteString("exit\n")
	require.NoError(t, shell.Wait())
}

func TestEitherOfNetcheckAndTheCommandCanBeContinued(t *testing.T) {
	u := newUser(t)
	for _, target := range []string{"$$", "$PPID"} {
		got := u.run(`(until grep -q '^State:.T' /proc/$PPID/status; do sleep 0.01; done; kill -CONT ` + target + `) & kill -STOP $$; echo continued`)
		assert.Equal(t, result{0, "continued\n", ""}, got, target)
	}
}

func TestACommandIsFoundInARelativeDirectoryOfThePath(t *testing.T) {
	u := newUser(t)
	require.NoError(t, os.Chmod(u.write("tool", "#!/bin/sh\necho found\n"), 0o700))
	u.env = append(u.env, "PATH=.")
	assert.Equal(t, result{0, "found\n", ""}, finish(t, u.program(u.self, "run", "tool")))
}
