package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/network/node"
	"github.com/e2bnet/e2bnet/sandbox"
)

// With these variables, the test binary is an API replica for the node at a URL.
const replicaVariable, profileVariable = "E2BNET_TEST_NODE_URL", "E2BNET_TEST_PROFILE"

// replicaCommand returns an API process whose sandboxes run on the fixture's node.
func (f *fixture) replicaCommand() *exec.Cmd {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var sb node.Sandbox
		err := json.NewDecoder(r.Body).Decode(&sb)
		if err == nil { // starting it again only applies its network
			_, err = f.runtime.Start(r.Context(), sandbox.Sandbox{ID: sb.ID, Generation: sb.Generation, Network: sb.Network}, sandbox.Spec{})
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}))
	f.t.Cleanup(server.Close)
	profile, err := json.Marshal(f.node.Profile())
	require.NoError(f.t, err)
	command := exec.Command(os.Args[0])
	command.Env = append(os.Environ(), replicaVariable+"="+server.URL, profileVariable+"="+string(profile))
	return command
}

func runReplica(nodeURL string) {
	var flags serve.Flags
	flags.Register()
	flag.Parse()
	options := sandbox.Options{Store: sandbox.NewMemoryStore(), Runtime: remoteNode(nodeURL)}
	if err := json.Unmarshal([]byte(os.Getenv(profileVariable)), &options.Profile); err != nil {
		log.Fatal(err)
	}
	server, err := serve.New(flags)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := server.API(apikey.NewMemoryStore(), serve.OwnedByKey, options); err != nil {
		log.Fatal(err)
	}
	server.Announce("A replica")
	log.Fatal(server.Run(context.Background()))
}

// remoteNode is a sandbox.Runtime at a URL.
type remoteNode string

func (n remoteNode) Start(ctx context.Context, sb sandbox.Sandbox, _ sandbox.Spec) (sandbox.Instance, error) {
	return sandbox.Instance{Domain: domain}, n.ApplyNetwork(ctx, sb)
}

func (n remoteNode) ApplyNetwork(_ context.Context, sb sandbox.Sandbox) error {
	body, err := json.Marshal(node.Sandbox{ID: sb.ID, Generation: sb.Generation, Network: sb.Network})
	if err != nil {
		return err
	}
	response, err := http.Post(string(n), "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if message, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return fmt.Errorf("the node: %s", message)
	}
	return nil
}

// Stop leaves the sandbox to the fixture, which removes them all.
func (remoteNode) Stop(context.Context, sandbox.Sandbox) error { return nil }
