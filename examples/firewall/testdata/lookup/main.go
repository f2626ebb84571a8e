// Lookup prints the addresses of a name, as Go's own resolver finds them.
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
)

func main() {
	addrs, err := (&net.Resolver{PreferGo: true}).LookupHost(context.Background(), os.Args[1])
	var failure *net.DNSError
	if errors.As(err, &failure) {
		fmt.Println(failure.Err)
	}
	for _, addr := range addrs {
		fmt.Println(addr)
	}
}
