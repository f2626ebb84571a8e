package network_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

func TestAConfigKeepsEverythingAsWritten(t *testing.T) {
	config := parse(t, everyField)
	var stored network.Config
	require.NoError(t, json.Unmarshal([]byte(marshal(t, config)), &stored))
	assert.JSONEq(t, everyField, marshal(t, network.Update{
		AllowInternetAccess: stored.AllowInternetAccess, Egress: stored.Egress, Ingress: stored.Ingress,
	}))
}

func TestReplaceClearsWhatIsOmittedButTheIngressAndInternetOff(t *testing.T) {
	before := parse(t, everyField)
	after, err := before.Replace(network.Update{Egress: network.Egress{DenyOut: []string{"1.1.1.1"}}})
	require.NoError(t, err)
	assert.Equal(t, network.Config{AllowInternetAccess: new(bool), Egress: network.Egress{DenyOut: []string{"1.1.1.1"}}, Ingress: before.Ingress}, after)
}

func TestReplaceTakesCreateOnlyFieldsOnlyUnchanged(t *testing.T) {
	before := parse(t, everyField)
	_, err := before.Replace(network.Update{Ingress: parse(t, `{"allowPublicTraffic":false,"httpsPorts":[443,8443]}`).Ingress})
	require.NoError(t, err)

	_, err = before.Replace(network.Update{Ingress: parse(t, `{"allowPublicTraffic":true,"maskRequestHost":"a","httpsPorts":[443]}`).Ingress})
	found := problems(t, err)
	require.Len(t, found, 3)
	for _, problem := range found {
		assert.Equal(t, network.CodeCreateOnly, problem.Code)
	}
}

func scribble(c network.Config) {
	*c.AllowInternetAccess, *c.Ingress.AllowPublicTraffic = true, true
	c.Egress.AllowOut[0], c.Egress.DenyOut[0], c.Ingress.HTTPSPorts[0] = "x", "x", 1
	c.Egress.Rules["api.example.com"][0].Transform.Headers["Authorization"] = network.Secret{}
	delete(c.Egress.Rules, "b.example")
	c.Egress.Proxy.Username, c.Egress.Proxy.TLS.ServerName = "x", "x"
}

func TestResultsShareNoMemoryWithTheirInputs(t *testing.T) {
	before, source := parse(t, everyField), parse(t, everyField)
	source.Egress.DNSServers = []string{"1.1.1.1"}
	after, err := before.Replace(network.Update{AllowInternetAccess: source.AllowInternetAccess, Egress: source.Egress})
	require.NoError(t, err)
	policy, err := network.E2B().Compile(source)
	require.NoError(t, err)
	want := marshal(t, after)

	scribble(before)
	scribble(source)
	source.Egress.DNSServers[0] = "x"
	policy.Proxy().TLS.ServerName = "y"
	assert.Equal(t, want, marshal(t, after))
	assert.Equal(t, &network.Proxy{
		Address: "proxy.example:1080", Username: "u", Password: network.NewSecret("hunter2"),
		TLS: &network.ProxyTLS{Enabled: true, ServerName: "proxy.example"},
	}, policy.Proxy())
}

func TestNoTypeShowsASecretToFmtOrSlog(t *testing.T) {
	c := parse(t, everyField)
	c.Egress.DNSServers = []string{"1.1.1.1"}
	rule := c.Egress.Rules["api.example.com"][0]
	type hostRecord struct{ config network.Config }
	for _, value := range []any{
		c, &c, c.Egress, network.Update{Egress: c.Egress}, rule, network.Rule{}, rule.Transform, *rule.Transform,
		c.Egress.Proxy, *c.Egress.Proxy, c.Egress.Proxy.Password, compile(t, everyField), hostRecord{c},
	} {
		var out bytes.Buffer
		fmt.Fprintf(&out, "%v %+[1]v %#[1]v %[1]s %[1]q %[1]x %[1]d", value)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "v", value)
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "v", value)
		assert.NotContains(t, out.String(), "hunter2", "%T", value)
		assert.NotContains(t, out.String(), fmt.Sprintf("%x", "hunter2"), "%T", value)
	}
}

func TestSecret(t *testing.T) {
	assert.True(t, network.NewSecret("").IsZero())
	assert.True(t, network.NewSecret("a").Equal(network.NewSecret("a")))
	assert.False(t, network.NewSecret("a").Equal(network.Secret{}))
	err := json.Unmarshal([]byte(`123456`), new(network.Secret))
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "123456")
}

func TestATrafficTokenDependsOnTheKeyAndTheSandbox(t *testing.T) {
	token := func(key, id string) string { return network.TrafficToken(network.NewSecret(key), id).Reveal() }
	// Clients hold tokens across upgrades, so the derivation must never change.
	assert.Equal(t, "c570882ccad653c9437f7ee2cb0e3d35d0ae39c4f539660049bec82c0cb5c4ff", token("key", "abc"))
	assert.NotEqual(t, token("key", "abc"), token("key", "abd"))
	assert.NotEqual(t, token("key", "abc"), token("kez", "abc"))
	assert.Empty(t, token("", "abc"))
}

func TestALatchIgnoresOlderGenerations(t *testing.T) {
	var latch network.Latch
	var applied []int64
	apply := func(generation int64, err error) error {
		return latch.Do(generation, func() error {
			applied = append(applied, generation)
			return err
		})
	}
	failure := errors.New("failed")
	require.NoError(t, apply(2, nil))
	require.NoError(t, apply(1, nil))
	require.NoError(t, apply(2, nil))
	require.ErrorIs(t, apply(4, failure), failure)
	assert.Panics(t, func() { _ = latch.Do(5, func() error { panic("host") }) })
	require.NoError(t, apply(3, nil))
	assert.Equal(t, []int64{2, 2, 4, 3}, applied)
}
