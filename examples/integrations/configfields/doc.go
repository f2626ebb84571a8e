// Package configfields tests that no field of a network.Config is lost between a
// client, the API, the stores and the Runtime. It finds the fields by
// reflection, so it also covers fields that are added later.
package configfields
