package httpproxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

// switchProtocols passes a 101 response on, and then copies bytes both ways until
// both sides have finished or the request's context ends.
func (x *exchange) switchProtocols(out *http.Request, response *http.Response) error {
	asked := upgradeProtocol(out.Header)
	server, writable := response.Body.(io.ReadWriteCloser)
	if !writable || asked == "" || !strings.EqualFold(asked, upgradeProtocol(response.Header)) {
		return errors.New("the server switched to a protocol that the client did not ask for")
	}
	client, buffered, err := http.NewResponseController(x.w).Hijack()
	if err != nil {
		return err
	}
	defer client.Close()
	_ = client.SetDeadline(time.Time{})
	abort := func() {
		reset(client)
		_ = server.Close()
	}
	defer context.AfterFunc(x.ctx, abort)()

	header := x.w.Header()
	addHeaders(header, response.Header)
	_, _ = buffered.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = header.Write(buffered)
	_, _ = buffered.WriteString("\r\n")
	_ = buffered.Flush() // a failure shows again in the copy

	pass := func(to io.WriteCloser, from io.Reader) {
		if _, err := io.Copy(to, from); err != nil {
			abort()
		} else if closeWrite(to) != nil {
			_ = to.Close()
		}
	}
	var upload sync.WaitGroup
	upload.Go(func() {
		// Reading more through the buffer would cancel the context at a half-close.
		pass(server, io.MultiReader(io.LimitReader(buffered, int64(buffered.Reader.Buffered())), client))
	})
	pass(client, server)
	upload.Wait()
	return nil
}

func closeWrite(conn io.Closer) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// reset closes conn with a TCP reset, and without a TLS close_notify.
func reset(conn net.Conn) {
	defer conn.Close()
	inner := conn
	for {
		wrapper, ok := inner.(interface{ NetConn() net.Conn })
		if !ok {
			break
		}
		inner = wrapper.NetConn()
	}
	if tcp, ok := inner.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = inner.Close()
}
