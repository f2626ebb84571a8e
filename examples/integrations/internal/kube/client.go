// Package kube is what kubehost and kubenode share: a client for the API server,
// and the names and formats of what the two write for each other.
package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// The built-in resources that both programs use.
var (
	Pods    = schema.GroupVersionResource{Version: "v1", Resource: "pods"}
	Secrets = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
)

// Client calls the API server. Each call has a time limit, except for watches.
type Client struct {
	dynamic.Interface
	Config  *rest.Config
	watches dynamic.Interface
}

// Connect finds the cluster as kubectl does, or else as a pod does.
func Connect(kubeconfig string) (*Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("-kubeconfig %q: %w; give the file that kubectl uses for the cluster", kubeconfig, err)
	}
	return NewClient(config)
}

// NewClient does not change config.
func NewClient(config *rest.Config) (c *Client, err error) {
	c = &Client{Config: rest.CopyConfig(config)}
	c.Config.QPS = -1 // one update uses up the default of 5 calls a second; the API server has its own limits
	if c.watches, err = dynamic.NewForConfig(c.Config); err != nil {
		return nil, err
	}
	c.Config.Timeout = 10 * time.Second
	c.Interface, err = dynamic.NewForConfig(c.Config)
	return c, err
}

// NewObject converts a value to the form that a Client takes, through its JSON.
func NewObject[T any](value T) (*unstructured.Unstructured, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	var object unstructured.Unstructured
	return &object, object.UnmarshalJSON(text)
}

// Review sends one of the API's questions, such as a TokenReview, and returns the status of the response.
func Review[Status, Spec any](ctx context.Context, to dynamic.ResourceInterface, kind metav1.TypeMeta, name string, spec Spec, subresource ...string) (Status, error) {
	var answer struct{ Status Status }
	question, err := NewObject(struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     Spec              `json:"spec,omitzero"`
	}{kind, metav1.ObjectMeta{Name: name}, spec})
	if err != nil {
		return answer.Status, err
	}
	response, err := to.Create(ctx, question, metav1.CreateOptions{}, subresource...)
	if err != nil {
		return answer.Status, err
	}
	err = decode(response, &answer)
	return answer.Status, err
}

func decode[T any](object *unstructured.Unstructured, into *T) error {
	text, err := object.MarshalJSON()
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}
