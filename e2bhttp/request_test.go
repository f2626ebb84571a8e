package e2bhttp_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestACreateRefusesWhatLooksLikeOneOfOurFieldsOrHoldsOne(t *testing.T) {
	api := newAPI(t)
	for field, want := range map[string]string{
		`"networkPolicy":{"denyOut":["0.0.0.0/0"]}`:                 `did you mean "network"?`,
		`"netwrok":{"deny":["0.0.0.0/0"]}`:                          `did you mean "network"?`, //nolint:misspell // the typo is the input
		`"network.denyOut":["0.0.0.0/0"]`:                           `write it as "denyOut" inside "network"`,
		`"network_allow_out":["a.com"]`:                             `write it as "allowOut" inside "network"`,
		`"networkInternetAccess":false`:                             `did you mean "allow_internet_access"?`,
		`"options":{"egress":[{"allow_out":["a.com"]}]}`:            `did you mean "network"?`,
		`"firewall":{"rules":{"a.com":[{"transform":{}}]}}`:         `did you mean "network"?`,
		`"networkConfig":{"rules":{}}`:                              `did you mean "network"?`,
		`"security":{"allowInternetAccess":false}`:                  `write that at the top level`,
		`"denyOutt":["0.0.0.0/0"]`:                                  `write it as "denyOut" inside "network"`,
		`"dneyOut":["0.0.0.0/0"]`:                                   `write it as "denyOut" inside "network"`,
		`"allowOutbound":["a.com"]`:                                 `write it as "allowOut" inside "network"`,
		`"allowPublicTrafic":false`:                                 `write it as "allowPublicTraffic" inside "network"`,
		`"auto_pause":true`:                                         `did you mean "autoPause"?`,
		`"timeoutMs":1000`:                                          `did you mean "timeout"?`,
		`"timeout_seconds":5`:                                       `did you mean "timeout"?`,
		`"env_vars":{"A":"b"}`:                                      `did you mean "envVars"?`,
		`"envs":{"A":"b"}`:                                          `did you mean "envVars"?`,
		`"metdata":{"a":"b"}`:                                       `did you mean "metadata"?`,
		`"volume_mounts":[{"name":"a","path":"/a"}]`:                `did you mean "volumeMounts"?`,
		`"autoResume":{"enable":true}`:                              `did you mean "enabled"?`,
		`"lifecycle":{"onTimeout":"pause"}`:                         `write "autoPause" and "autoResume" at the top level`,
		`"iam":{"token":{"a":{"audience":"b"}}}`:                    `did you mean "tokens"?`,
		`"iam":{"tokens":{"a":{"audience":"b","type":"JWT-SVID"}}}`: `did you mean "tokenType"?`,
		`"denyOutt":"0.0.0.0/0"`:                                    `write it as "denyOut" inside "network"`,
		`"dnsServer":"203.0.113.53"`:                                `write it as "dnsServers" inside "network"`,
		`"allow_internet_acess":"false"`:                            `did you mean "allow_internet_access"?`,
		`"autoResum":true`:                                          `did you mean "autoResume"?`,
		`"volumeMount":{"name":"a","path":"/a"}`:                    `did you mean "volumeMounts"?`,
		`"on_timeout":"pause"`:                                      `write "autoPause" and "autoResume" at the top level`,
		`"options":{"envVars":{"A":"b"}}`:                           `write "envVars" at the top level`,
		`"config":{"volumeMounts":[{"name":"a"}]}`:                  `write "volumeMounts" at the top level`,
		`"iamTokens":{"a":{"tokenType":"JWT-SVID"}}`:                `write it in "iam"`,
		`"iam":{"aws":{"audience":"b"}}`:                            `iam: has no tokens; write {"tokens"`,
	} {
		assert.Contains(t, api.send("POST /sandboxes", `{"templateID":"a",`+field+`}`).want(400).failure().Message, want, field)
	}
	api.requireEmpty()
}

func TestAHostsOwnFieldsPass(t *testing.T) {
	api := newAPI(t)
	for _, field := range []string{
		`"networkID":"n1"`, `"networks":{"default":{}}`, `"networkConfig":{"mtu":1500}`, `"ram":512`, `"roles":{"a":[]}`, `"env":"prod"`, `"templateName":"a"`,
		`"scheduling":{"rules":{"zone":"a"}}`, `"healthCheck":{"timeout":5,"metadata":{}}`, `"note":"\"denyOut\": [1]"`, `"tags":["denyOut"]`,
		`"metadata":{"denyOut":"a","auto_pause":"b"}`, `"envVars":{"ALLOW_OUT":"a","allow_internet_access":"b"}`,
		`"healthCheck":{"timeout":"5s"}`, `"timeouts":{"boot":5}`, `"auth":{"tokenType":"Bearer"}`, `"iam":{}`, `"iam":{"tokens":{}}`,
	} {
		api.create(`{"templateID":"a",` + field + `}`)
	}
}

func TestAWholeNumberMayHaveAFraction(t *testing.T) {
	api := newAPI(t)
	path := api.create(`{"templateID":"a","timeout":300.0,"network":{"httpsPorts":[8443.0]}}`)
	assert.Contains(t, api.send("GET "+path, "").want(200).field("network"), `"httpsPorts":[8443]`)
	api.send("POST "+path+"/timeout", `{"timeout":3e2}`).want(204)
	for _, timeout := range []string{"300.5", "1e10", "1e999"} {
		assert.Contains(t, api.send("POST "+path+"/timeout", `{"timeout":`+timeout+`}`).want(400).failure().Message, "timeout: is "+timeout)
	}
}

func TestTheNumberOfUnknownFieldsIsLimited(t *testing.T) {
	api := newAPI(t)
	body := func(n int) string {
		var fields strings.Builder
		for i := range n {
			fmt.Fprintf(&fields, `"own%d":1,`, i)
		}
		return `{` + fields.String() + `"templateID":"a","timeout":5}`
	}
	path := api.create(body(256))
	for _, request := range []string{"POST /sandboxes", "POST " + path + "/timeout"} {
		assert.Equal(t, 1, strings.Count(api.send(request, body(300)).want(400).failure().Message, "more than 256 unknown fields"))
	}
}
