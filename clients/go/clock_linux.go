package nxkv

import (
	"time"

	"golang.org/x/sys/unix"
)

func readClocks() (now moment) {
	for i, clock := range [...]int32{unix.CLOCK_BOOTTIME, unix.CLOCK_MONOTONIC_RAW} {
		var reading unix.Timespec
		if err := unix.ClockGettime(clock, &reading); err != nil {
			panic("nxkv: Linux has had both clocks since 2.6.39: " + err.Error())
		}
		now[i] = time.Duration(reading.Nano())
	}
	return now
}
