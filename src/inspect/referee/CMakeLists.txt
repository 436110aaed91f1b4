einloom_float64_loops(einloom-internal referee)
