package secret

const MaxCached = maxCached

// Cached counts the cache's entries.
func (s *Service) Cached() (n int) {
	for _, names := range s.cache.teams {
		n += len(names)
	}
	return n
}
