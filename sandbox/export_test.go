package sandbox

import "context"

// IdleSecond returns a function that does the work of one tick of Run.
func (s *Service) IdleSecond(ctx context.Context) func() {
	b := &batch{ctx: ctx, continuous: true, work: s.reconcileOne, report: func(_ string, err error) { panic(err) }}
	sweep := keySweep{Service: s, batch: b}
	return func() {
		s.submitDue(ctx, b, tick)
		if s.keyExists != nil {
			sweep.step(ctx)
		}
	}
}
