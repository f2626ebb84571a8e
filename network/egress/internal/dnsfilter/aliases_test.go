package dnsfilter

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestCNAMETargetsAreBoundedInTimeAndCount(t *testing.T) {
	var table aliasTable
	start := time.Now()
	allowed := func(name string) bool { return name == "allowed.test" }
	knows := func(target string, after time.Duration) bool {
		_, ok := table.origin(target, allowed, start.Add(after))
		return ok
	}
	table.learn("allowed.test", []cname{{"zero.test", 0}, {"hour.test", time.Hour}, {"year.test", 8760 * time.Hour}}, allowed, start)
	table.learn("zero.test", []cname{{"derived.test", time.Hour}}, allowed, start.Add(30*time.Second))
	table.learn("denied.test", []cname{{"stray.test", time.Hour}}, allowed, start)
	for target, lifetime := range map[string]time.Duration{
		"zero.test": time.Minute, "derived.test": time.Minute, "hour.test": time.Hour, "year.test": 24 * time.Hour,
	} {
		assert.True(t, knows(target, lifetime-time.Second), target)
		assert.False(t, knows(target, lifetime), target)
	}
	assert.False(t, knows("stray.test", 0))

	for i := range 2 * maxAliases {
		table.learn("allowed.test", []cname{{fmt.Sprint("n", i, ".test"), 0}, {"hour.test", time.Hour}}, allowed, start)
	}
	assert.Len(t, table.aliases, maxAliases)
	assert.False(t, knows("n0.test", 0))
	assert.True(t, knows("hour.test", 0), "a target that is learned again stays")
}
