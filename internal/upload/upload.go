// Package upload tells a proxy whether its client is still sending a body.
package upload

import (
	"io"
	"net/http"
	"sync/atomic"
)

// Watcher follows the body of one request. The zero value is ready.
type Watcher struct {
	io.ReadCloser
	unfinished atomic.Bool
}

// Watch puts w in the place of out's body, if it has one.
func (w *Watcher) Watch(out *http.Request) {
	if out.Body != nil {
		w.ReadCloser, out.Body = out.Body, w
		w.unfinished.Store(true)
	}
}

// Unfinished reports whether there is a body that has not been read to its end.
func (w *Watcher) Unfinished() bool { return w.unfinished.Load() }

func (w *Watcher) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	if err == io.EOF {
		w.unfinished.Store(false)
	}
	return n, err
}
