// Package project has only tests, which hold the repository to its own rules.
package project
