package main

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/e2bnet/e2bnet/e2bhttp"
)

// apiError is the platform's own error type.
type apiError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e apiError) Error() string { return e.Message }

var (
	errNoVM    = apiError{http.StatusNotFound, "the sandbox does not exist, or is not yours; check its ID"}
	errNoRoute = apiError{http.StatusNotFound, "this server has no such route; check the method and the path"}
	// The SDKs would report a 404 as a missing sandbox or secret.
	errUnsupported = apiError{http.StatusNotImplemented, "this platform does not support this part of E2B's API"}
)

// handler is the platform's own handler signature.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	var own apiError
	if !errors.As(err, &own) {
		apiErr := e2bhttp.AsError(err)                // glue
		own = apiError{apiErr.Status, apiErr.Message} // glue
	}
	_ = reply(w, own.Code, own)
}

func reply[T any](w http.ResponseWriter, status int, body T) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has disconnected
	return nil
}

func decode[T any](r *http.Request, into *T) error {
	if err := json.NewDecoder(http.MaxBytesReader(nil, r.Body, 1<<20)).Decode(into); err != nil {
		return apiError{http.StatusBadRequest, "the body is not the JSON of this request: " + err.Error()}
	}
	return nil
}
