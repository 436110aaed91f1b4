einloom_float64_loops(einloom-core reference)
