package nxkv

import "time"

// A moment is a reading of two clocks: one that counts while the machine is suspended, and one that nothing
// sets back.
type moment [2]time.Duration

// elapsed goes by whichever clock has gone further.
func (then moment) elapsed() time.Duration {
	now := readClocks()
	return max(now[0]-then[0], now[1]-then[1])
}
