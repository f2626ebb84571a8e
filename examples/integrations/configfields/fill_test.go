//go:build unix

package configfields

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

// samples holds valid values for the fields where the default of fill is not
// valid, or would have no effect. In a path, "[]" is an element and "[key]" is
// a map key.
func samples(t *testing.T) map[string]any {
	return map[string]any{
		"Config.AllowInternetAccess":         false,
		"Config.Egress.AllowOut[]":           "api.example.com",
		"Config.Egress.DenyOut[]":            network.AllTraffic,
		"Config.Egress.DNSServers[]":         "203.0.113.53",
		"Config.Egress.Rules[key]":           "api.example.com",
		"Config.Egress.Proxy.Address":        "proxy.example.com:1080",
		"Config.Egress.Proxy.TLS.ServerName": "tls.example.com",
		"Config.Egress.Proxy.TLS.CACert":     newCertificate(t),
		"Config.Ingress.AllowPublicTraffic":  false,
		"Config.Ingress.MaskRequestHost":     "localhost:${PORT}",
	}
}

// shownToOwner says, for every secret field, whether responses contain it.
var shownToOwner = map[string]bool{
	"Config.Egress.Rules[][].Transform.Headers[]": true,
	"Config.Egress.Proxy.Password":                false,
}

func newCertificate(t *testing.T) string {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

const secretPrefix = "secret-"

var secretType = reflect.TypeFor[network.Secret]()

// filler sets every field of a value, through maps, slices and pointers.
type filler struct {
	t       *testing.T
	samples map[string]any
	// asShown leaves out the secrets that responses do not contain.
	asShown bool
}

func (f filler) config() (c network.Config) {
	f.fill(reflect.ValueOf(&c).Elem(), "Config")
	return c
}

func (f filler) fill(v reflect.Value, path string) {
	sample := reflect.ValueOf(f.samples[path])
	switch {
	case !v.CanSet():
		f.t.Fatalf("%s is not exported, so JSON would lose it", path)
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		f.fill(v.Elem(), path)
	case sample.IsValid():
		v.Set(sample.Convert(v.Type()))
	case v.Type() == secretType:
		shown, decided := shownToOwner[path]
		require.True(f.t, decided, "%s is a secret; add it to shownToOwner", path)
		if shown || !f.asShown {
			v.Set(reflect.ValueOf(network.NewSecret(secretPrefix + path)))
		}
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			if field := v.Type().Field(i); field.Name != "_" && field.Tag.Get("request") != "-" {
				f.fill(v.Field(i), path+"."+field.Name)
			}
		}
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		f.fill(v.Index(0), path+"[]")
	case v.Kind() == reflect.Map:
		key, element := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		f.fill(key, path+"[key]")
		f.fill(element, path+"[]")
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, element)
	case v.Kind() == reflect.String:
		v.SetString("sample")
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt(), v.CanUint(), v.CanFloat():
		v.Set(reflect.ValueOf(1).Convert(v.Type()))
	default:
		f.t.Fatalf("cannot fill %s of type %s; add it to samples", path, v.Type())
	}
}

// sharedMemory returns the paths at which a and b point to the same memory.
func sharedMemory(a, b reflect.Value, path string) (paths []string) {
	if !a.IsValid() || !b.IsValid() || a.Type() == secretType { // a Secret is immutable
		return nil
	}
	if kind := a.Kind(); kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map {
		if !a.IsNil() && a.Pointer() == b.Pointer() {
			return []string{path}
		}
	}
	switch a.Kind() {
	case reflect.Pointer:
		return sharedMemory(a.Elem(), b.Elem(), path)
	case reflect.Struct:
		for i := range a.NumField() {
			paths = append(paths, sharedMemory(a.Field(i), b.Field(i), path+"."+a.Type().Field(i).Name)...)
		}
	case reflect.Slice:
		for i := range min(a.Len(), b.Len()) {
			paths = append(paths, sharedMemory(a.Index(i), b.Index(i), path+"[]")...)
		}
	case reflect.Map:
		for _, key := range a.MapKeys() {
			paths = append(paths, sharedMemory(a.MapIndex(key), b.MapIndex(key), fmt.Sprintf("%s[%v]", path, key))...)
		}
	}
	return paths
}
