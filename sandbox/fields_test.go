package sandbox_test

import (
	"context"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// format1Fields are the fields that a record of format 1 can hold.
const format1Fields = `Format Version ID Owner KeyID TemplateID Metadata RequestHash State DiskOnly
	Generation AppliedGeneration StartedAt EndAt DueAt Sealed
	Lifecycle.AutoPause Lifecycle.DiskOnly Lifecycle.AutoResume
	Instance.Handle Instance.Domain Instance.Alias Instance.EnvdVersion Instance.EnvdToken
	Instance.CPUCount Instance.MemoryMB Instance.DiskSizeMB
	Network.AllowInternetAccess Network.Egress.AllowOut Network.Egress.DenyOut Network.Egress.DNSServers
	Network.Egress.Rules.Transform.Headers Network.Egress.Proxy.Address Network.Egress.Proxy.Username Network.Egress.Proxy.Password
	Network.Egress.Proxy.TLS.Enabled Network.Egress.Proxy.TLS.ServerName Network.Egress.Proxy.TLS.CACert
	Network.Ingress.AllowPublicTraffic Network.Ingress.MaskRequestHost Network.Ingress.HTTPSPorts
	Recovery.Failures Recovery.RetryAt Recovery.Fallbacks Recovery.RestoredFrom Recovery.Refused Recovery.Recheck
	Recovery.ReservedUntil Recovery.Stopped Recovery.KeyGone`

// format2Fields are those that format 2 adds.
const format2Fields = `Requested.AllowOut Requested.DenyOut Requested.DNSServers Requested.Limited
	Requested.Warnings.Field Requested.Warnings.Code Requested.Warnings.Message
	IAM.Tokens.Audience IAM.Tokens.Type`

// format3Fields are those that format 3 adds.
const format3Fields = `Network.Ingress.TokenSalt Network.Egress.Rules.Restricted Network.Egress.Rules.Author
	Recovery.Awaited Recovery.Closed`

// fill sets everything that v can hold, and returns the paths of its fields.
func fill(v reflect.Value, path string) (paths []string) {
	switch t := v.Type(); {
	case t == reflect.TypeFor[network.Secret]():
		v.Set(reflect.ValueOf(network.NewSecret("hunter2")))
	case t == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(1, 0).UTC()))
	case t.Kind() == reflect.Struct:
		for i := range t.NumField() {
			if t.Field(i).IsExported() {
				paths = append(paths, fill(v.Field(i), strings.TrimPrefix(path+"."+t.Field(i).Name, "."))...)
			}
		}
		return paths
	case t.Kind() == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		return fill(v.Elem(), path)
	case t.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(t, 1, 1))
		return fill(v.Index(0), path)
	case t.Kind() == reflect.Map:
		key, value := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		fill(key, path)
		paths = fill(value, path)
		v.Set(reflect.MakeMap(t))
		v.SetMapIndex(key, value)
		return paths
	case t.Kind() == reflect.String:
		v.SetString("text")
	case t.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(1)
	case v.CanUint():
		v.SetUint(1)
	}
	return []string{path}
}

func filled[T sandbox.Sandbox | sandbox.Spec]() (value T) {
	fill(reflect.ValueOf(&value).Elem(), "")
	return value
}

func TestEveryStoredFieldHasAFormat(t *testing.T) {
	assert.ElementsMatch(t, strings.Fields(format1Fields+" "+format2Fields+" "+format3Fields), fill(reflect.ValueOf(&sandbox.Sandbox{}).Elem(), ""),
		"An older replica would drop the new field, so raise latestFormat and add a fixture. "+
			"Then list the field here. A field of the network also belongs in settingsOf, for the audit.")
}

// sharedMemory returns the path of a map, slice or pointer that a and b share.
func sharedMemory(a, b reflect.Value, path string) (shared []string) {
	switch a.Kind() {
	case reflect.Map, reflect.Slice, reflect.Pointer:
		if a.UnsafePointer() == b.UnsafePointer() {
			return []string{path}
		}
	}
	switch a.Kind() {
	case reflect.Struct:
		for i := range a.NumField() {
			if field := a.Type().Field(i); field.IsExported() {
				shared = append(shared, sharedMemory(a.Field(i), b.Field(i), path+"."+field.Name)...)
			}
		}
	case reflect.Pointer:
		return sharedMemory(a.Elem(), b.Elem(), path)
	case reflect.Slice:
		return sharedMemory(a.Index(0), b.Index(0), path)
	case reflect.Map:
		key := a.MapKeys()[0]
		return sharedMemory(a.MapIndex(key), b.MapIndex(key), path)
	}
	return shared
}

func TestCloneKeepsEveryFieldAndSharesNone(t *testing.T) {
	sb := filled[sandbox.Sandbox]()
	clone := sb.Clone()
	require.Empty(t, cmp.Diff(sb, clone))
	assert.Empty(t, sharedMemory(reflect.ValueOf(sb), reflect.ValueOf(clone), ""))
}

func TestSealingKeepsEveryFieldAndHidesEverySecret(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		want, ref := filled[sandbox.Sandbox](), sandbox.Ref{ID: "text", AnyOwner: true}
		want.Format, want.State, want.Sealed = 3, sandbox.Pausing, nil
		_, err := p.store.Create(t.Context(), want)
		require.NoError(t, err)
		require.NoError(t, p.Reseal(t.Context()))
		assert.Zero(t, secretsIn(t, p.stored(ref)))
		got := p.get(ref)
		want.Version = got.Version
		assert.Empty(t, cmp.Diff(want, got))
	}, sealedWith("a"))
}

func TestASpecCanBeSentAsJSON(t *testing.T) {
	want := filled[sandbox.Spec]()
	want.Confirm = func(context.Context) error { return nil }
	text, err := json.Marshal(want)
	require.NoError(t, err)
	var got sandbox.Spec
	require.NoError(t, json.Unmarshal(text, &got))
	want.Confirm = nil
	assert.Empty(t, cmp.Diff(want, got))
}
