package network_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/vectors"
	"github.com/e2bnet/e2bnet/network"
)

func TestValidationVectors(t *testing.T) {
	for _, row := range vectors.Validations(t) {
		_, err := network.E2B().ParseCreate(row.Body)
		assert.Equal(t, row.Want == "accept", err == nil, "%s: %v", row.Name, err)
	}
}

func header(name, value string) string {
	return fmt.Sprintf(`{"rules":{"a.com":[{"transform":{"headers":{%q:%q}}}]}}`, name, value)
}

func TestAProblemNamesTheFieldTheValueAndTheFix(t *testing.T) {
	allow := func(entry string) string { return fmt.Sprintf(`{"allowOut":[%q],"denyOut":["0.0.0.0/0"]}`, entry) }
	proxy := func(fields string) string { return `{"egressProxy":{` + fields + `}}` }
	for _, c := range []struct {
		body string
		code network.Code
		want string
	}{
		{allow("https://a.com/x"), network.CodeInvalid, `allowOut[0]: "https://a.com/x" is a URL; write "a.com"`},
		{allow("://"), network.CodeInvalid, `is a URL; write only its host`},
		{allow("a.com:443"), network.CodeInvalid, `has a port, and entries have none; write "a.com"`},
		{allow("[2001:db8::1]"), network.CodeInvalid, `write "2001:db8::1"`},
		{allow("a.com/v1"), network.CodeInvalid, `has a path; write "a.com"`},
		{allow("1.2.3/24"), network.CodeInvalid, `is not a range`},
		{allow("a.com, b.com"), network.CodeInvalid, `give each entry a string of its own`},
		{allow("me@a.com"), network.CodeInvalid, `has credentials`},
		{allow(".a.com"), network.CodeInvalid, `write "*.a.com" for its subdomains, or "a.com"`},
		{allow("a.*.com"), network.CodeInvalid, `misplaced "*"`},
		{allow("a..com"), network.CodeInvalid, `empty label`},
		{allow(" "), network.CodeInvalid, `is empty; remove it`},
		{allow("1.2.3.04"), network.CodeInvalid, `no leading zeros`},
		{allow("1.2.3.4/33"), network.CodeInvalid, `from 0 to 32`},
		{allow("1.2.3.4-1.2.3.9"), network.CodeInvalid, `write it as CIDR ranges`},
		{allow("2001:db8:::1"), network.CodeInvalid, `is not an IPv6 address`},
		{allow("fe80::1%eth0"), network.CodeInvalid, `has a zone; write "fe80::1"`},
		{allow("::ffff:1.2.3.4/64"), network.CodeInvalid, `shorter than /96`},
		{allow("0.0.0.0"), network.CodeInvalid, `write "0.0.0.0/0"`},
		{allow(strings.Repeat("a", 64) + ".com"), network.CodeInvalid, `longer than 63 bytes`},
		{allow(strings.Repeat("a.", 130) + "com"), network.CodeInvalid, `longer than 253 bytes`},
		{allow(strings.Repeat("ü", 600)), network.CodeInvalid, `longer than 253 bytes`},
		{allow("aא.com"), network.CodeInvalid, `punycode`},
		{`{"denyOut":["1.1.1.1","a.com"]}`, network.CodeNameInDeny, `denyOut[1]: "a.com" is a name`},
		{`{"allowOut":["a.com"],"allow_internet_access":true}`, network.CodeNeedsDenyAll, `add "0.0.0.0/0" to denyOut`},
		{`{"deny_out":[]}`, network.CodeUnknownField, `unknown field "deny_out"; did you mean "denyOut"?`},
		{`{"denyOt":[]}`, network.CodeUnknownField, `did you mean "denyOut"?`},
		{`{"deny":[]}`, network.CodeUnknownField, `did you mean "denyOut"?`},
		{`{"allowInternetAccess":false}`, network.CodeUnknownField, `did you mean "allow_internet_access"?`},
		{`{"network":{}}`, network.CodeUnknownField, `its fields go at the top level`},
		{`{"colour":1}`, network.CodeUnknownField, `the fields here are allowOut, denyOut`},
		{`{"denyOut":[],"denyOut":[]}`, network.CodeDuplicate, `"denyOut" is given twice`},
		{`{"denyOut":"1.1.1.1"}`, network.CodeWrongType, `denyOut: "1.1.1.1" is a string; write an array of strings`},
		{`{"denyOut":[7]}`, network.CodeWrongType, `denyOut[0]: 7 is a number; write a string`},
		{`{"denyOut":[null]}`, network.CodeWrongType, `denyOut[0]: is null`},
		{`{"allow_internet_access":"false"}`, network.CodeWrongType, `with no quotes`},
		{`{"dnsServers":["1.1.1.1:53"]}`, network.CodeInvalid, `with no port`},
		{`{"httpsPorts":443}`, network.CodeWrongType, `an array of ports`},
		{`{"httpsPorts":["443"]}`, network.CodeWrongType, `httpsPorts[0]: "443" is a string`},
		{`{"httpsPorts":[0]}`, network.CodeInvalid, `0 is not a port`},
		{`{"httpsPorts":[49983]}`, network.CodeInvalid, `agent`},
		{`{"httpsPorts":[1,1]}`, network.CodeDuplicate, `httpsPorts[1]`},
		{`{"maskRequestHost":"http://a.com"}`, network.CodeInvalid, `"http://a.com" is not a host`},
		{`{"rules":[]}`, network.CodeWrongType, `rules: is an array; write an object`},
		{`{"rules":{"a.com":{}}}`, network.CodeWrongType, `rules["a.com"]: is an object; write an array`},
		{`{"rules":{"a.com":[],"a.com":[]}}`, network.CodeDuplicate, `given twice`},
		{`{"rules":{"a.com":[],"A.com.":[]}}`, network.CodeDuplicate, `is the same name as`},
		{`{"rules":{"a.com":[{},{}]}}`, network.CodeLimit, `put all the headers in one`},
		{`{"rules":{"*":[]}}`, network.CodeInvalid, `every server`},
		{`{"rules":{"1.1.1.1":[]}}`, network.CodeInvalid, `is an address`},
		{`{"rules":{"a.com":[{"transform":{"headers":[]}}]}}`, network.CodeWrongType, `transform.headers: is an array`},
		{`{"rules":{"a.com":[{"transform":{"headers":{"a":"1","A":"2"}}}]}}`, network.CodeDuplicate, `different letter cases`},
		{header("host", "x"), network.CodeInvalid, `Host belongs to the connection`},
		{header("X", "a\r\nB: c"), network.CodeInvalid, `line break`},
		{header("X", strings.Repeat("é", 1025)), network.CodeLimit, `has 2050 bytes`},
		{header("X", "${e2b.secrets.a"), network.CodeInvalid, `not closed`},
		{header("X", "${e2b.secrets. }"), network.CodeInvalid, `no name`},
		{header("X", "${e2b.secrets.${e2b.secrets.a}}"), network.CodeInvalid, `inside another`},
		{header("X", "${e2b.secrets.a b}"), network.CodeInvalid, `bad secret name`},
		{header("X", "${e2b.secrets.sec_a}"), network.CodeInvalid, `"sec_"`},
		{`{"egressProxy":"p.com:1"}`, network.CodeWrongType, `egressProxy: is a string; write an object`},
		{proxy(``), network.CodeRequired, `egressProxy.address: is missing`},
		{proxy(`"address":"p.com"`), network.CodeInvalid, `needs a host and a port`},
		{proxy(`"address":"socks5://p.com:1"`), network.CodeInvalid, `is a URL`},
		{proxy(`"address":"p!.com:1"`), network.CodeInvalid, `is not a host`},
		{proxy(`"address":"[::ffff:10.0.0.1]:1"`), network.CodeBlocked, `is in 10.0.0.0/8`},
		{proxy(`"address":"p.com:1","password":"x"`), network.CodeRequired, `egressProxy.username`},
		{proxy(`"address":"p.com:1","tls":{"serverName":"p"}`), network.CodeInvalid, `tls.enabled: is false`},
		{proxy(`"address":"p.com:1","tls":{"enabled":true,"caCert":"x"}`), network.CodeInvalid, `holds no certificate`},
		{``, network.CodeMalformed, `{} to clear them`},
		{`null`, network.CodeMalformed, `the body is null`},
		{`{} {}`, network.CodeMalformed, `text after the JSON value at line 1, column 4`},
		{"{\r\n \"denyOut\": [,]}", network.CodeMalformed, `line 2, column 14`},
		{`{"denyOut":["1.1`, network.CodeMalformed, `ends too soon`},
		{"{\"denyOut\":[\"\xff\"]}", network.CodeMalformed, `invalid UTF-8 at line 1, column 14`},
		{"\xff\xfe{\x00}\x00", network.CodeMalformed, `UTF-16`},
		{strings.Repeat("[", 20_000), network.CodeMalformed, `exceeded max depth`},
	} {
		_, err := network.E2B().ParseUpdate([]byte(c.body))
		if found := problems(t, err); assert.Len(t, found, 1, "%.80s", c.body) {
			assert.Equal(t, c.code, found[0].Code, "%.80s", c.body)
			assert.Contains(t, err.Error(), c.want)
		}
	}
}

func TestAMisplacedNetworkFieldNeverLeavesACreateOpen(t *testing.T) {
	for body, want := range map[string]string{
		`{"allowInternetAccess":false}`:               `did you mean "allow_internet_access"?`,
		`{"Allow-Internet-Access":false}`:             `did you mean "allow_internet_access"?`,
		`{"Network":{"denyOut":["0.0.0.0/0"]}}`:       `did you mean "network"?`,
		`{"allow_internet_acess":false}`:              `did you mean "allow_internet_access"?`,
		`{"allowInternet":false}`:                     `did you mean "allow_internet_access"?`,
		`{"netwurk":{"denyOut":["0.0.0.0/0"]}}`:       `did you mean "network"?`,
		`{"deny_out":["0.0.0.0/0"]}`:                  `write it as "denyOut" inside "network"`,
		`{"network":{"allow_internet_access":false}}`: `beside "network"`,
		`{"network":{"denyOut":[]},"network":null}`:   `given twice`,
		`{"network":{"denyOut":["a.com"]}}`:           `network.denyOut[0]: "a.com"`,
		`{"network":"none"}`:                          `network: is a string`,
	} {
		_, err := network.E2B().ParseCreate([]byte(body))
		assert.ErrorContains(t, err, want, body)
	}
}

func TestNullsAByteOrderMarkAndForeignFieldsChangeNothing(t *testing.T) {
	config, err := network.E2B().ParseCreate([]byte("\xef\xbb\xbf" +
		`{"mcp":{"denyOut":1},"networkID":"n","networks":{"a":1},"secure":true,"allow_internet_access":null,"network":{"allowOut":null,"egressProxy":null}}` + "\r\n"))
	require.NoError(t, err)
	assert.Equal(t, network.Config{}, config)
}

func TestAllProblemsComeAtOnceUpToACap(t *testing.T) {
	_, err := network.E2B().ParseUpdate([]byte(`{"allowOut":[1,"a b"],"deny_out":[],"httpsPorts":[0]}`))
	var fields []string
	for _, problem := range problems(t, err) {
		fields = append(fields, problem.Field)
	}
	assert.ElementsMatch(t, []string{"allowOut[0]", "allowOut[1]", "", "httpsPorts[0]"}, fields)

	for _, body := range []string{
		`{"denyOut":[` + strings.Repeat(`"a b",`, 49) + `"a b"]}`,
		`{"denyOut":[` + strings.Repeat(`1,`, 49) + `1]}`,
		`{` + strings.Repeat(`"x":1,`, 49) + `"x":1}`,
	} {
		_, err = network.E2B().ParseUpdate([]byte(body))
		assert.Len(t, problems(t, err), 20)
		assert.ErrorContains(t, err, "and 30 more")
	}
}

func TestNoMessageQuotesASecret(t *testing.T) {
	for _, body := range []string{
		header("X", "hunter2\n"), header("X", "${e2b.secrets.hunter2!}"), header("Authorization: Bearer hunter2", "x"),
		`{"rules":{"a.com":[{"transform":{"headers":"X: hunter2"}}]}}`,
		`{"rules":{"a.com":[{"transform":{"X: hunter2":1}}]}}`,
		`{"rules":{"https://u:hunter2@a.com":[]}}`,
		`{"allowOut":["https://a.com/?key=hunter2"]}`, `{"allowOut":["https://u:hunter2?x@a.com"]}`,
		`{"egressProxy":"socks5://u:hunter2@p.com:1"}`,
		`{"egressProxy":{"address":"socks5://u:hunter2@p.com:1"}}`,
		`{"egressProxy":{"address":"p.com:1:u:hunter2"}}`, `{"egressProxy":{"address":"p.com:1:hunter2"}}`,
		`{"egressProxy":{"address":"socks5://u:hunter2"}}`,
		`{"egressProxy":{"address":"p.com:1","username":"u","password":["hunter2"]}}`,
		`{"egressProxy":{"address":"p.com:1","username":"u","password":"` + strings.Repeat("hunter2", 40) + `"}}`,
		`{"egressProxy":{"password":hunter2}}`,
	} {
		_, err := network.E2B().ParseUpdate([]byte(body))
		require.Error(t, err, body)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAProfileRefusesWhatItDoesNotEnforce(t *testing.T) {
	for _, c := range []struct {
		feature network.Features
		body    string
	}{
		{network.FeatureIPv6, `{"denyOut":["2001:db8::/32"]}`},
		{network.FeatureNames, `{"allowOut":["a.com"],"allow_internet_access":false}`},
		{network.FeatureWildcards, `{"allowOut":["*"],"allow_internet_access":false}`},
		{network.FeatureWildcards, `{"rules":{"*.example.org":[]}}`},
		{network.FeatureDNSServers, `{"dnsServers":[]}`},
		{network.FeatureRules, header("X", "y")},
		{network.FeaturePlaceholders, header("X", "${e2b.secrets.a}")},
		{network.FeatureProxy, `{"egressProxy":{"address":"p.com:1"}}`},
		{network.FeaturePrivateIngress, `{"allowPublicTraffic":false}`},
		{network.FeatureMaskHost, `{"maskRequestHost":"a"}`},
		{network.FeatureHTTPSPorts, `{"httpsPorts":[443]}`},
	} {
		without := network.Profile{Features: network.E2B().Features &^ c.feature}
		assert.Equal(t, network.CodeUnsupported, problems(t, without.Validate(parse(t, c.body)))[0].Code, c.body)
	}
	plain := `{"allowOut":["::ffff:1.1.1.1"],"denyOut":["0.0.0.0/0"],"rules":{},"allowPublicTraffic":true,"httpsPorts":[]}`
	assert.NoError(t, network.Profile{}.Validate(parse(t, plain)))
}

func TestAProfileSetsItsOwnLimits(t *testing.T) {
	two := parse(t, `{"denyOut":["1.1.1.1","2.2.2.2"]}`)
	assert.NoError(t, network.Profile{MaxEntries: 2}.Validate(two))
	assert.ErrorContains(t, network.Profile{MaxEntries: 1}.Validate(two), "denyOut: has 2 entries; give at most 1")

	picky := network.Profile{Check: func(p *network.Policy) []network.Problem {
		if p.Decide(to("", "1.1.1.1:53")).Allowed {
			return nil
		}
		return []network.Problem{{Field: "denyOut", Code: network.CodeUnsupported, Message: "100% needed"}}
	}}
	assert.NoError(t, picky.Validate(network.Config{}))
	assert.EqualError(t, picky.Validate(two), "denyOut: 100% needed")
	_, err := picky.Compile(two)
	assert.EqualError(t, err, "denyOut: 100% needed")
}

func TestAFaultyProfileIsNotTheClientsFault(t *testing.T) {
	for _, profile := range []network.Profile{{Block: []netip.Prefix{{}}}, {Unblock: []netip.Prefix{{}}}} {
		_, err := profile.Compile(network.Config{})
		require.ErrorContains(t, err, "is not a valid range")
		assert.NotErrorAs(t, err, new(*network.ValidationError))
	}
}
