// Package grpcproxy tests grpc-go through a header rule of the egress gateway, and
// through the ingress proxy. It has only tests.
package grpcproxy
