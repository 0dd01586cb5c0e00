package kernel

func vectorLevels() []*level { return nil }
