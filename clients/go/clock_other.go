//go:build !linux

package nxkv

import "time"

var start = time.Now()

func readClocks() moment { return moment{time.Duration(time.Now().UnixNano()), time.Since(start)} }
