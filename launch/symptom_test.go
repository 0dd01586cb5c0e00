package launch

import "testing"

func TestSymptomatic(t *testing.T) {
	for text, want := range map[string]bool{ // as printed by rank 1
		"out of cheese":              false,
		"peer lost: rank 0 has died": true,

		"aborted by rank 0: no cheese":                           true,
		"aborted by rank 1: no cheese":                           false,
		"aborted by rank 12: no cheese":                          true,
		"aborted by rank 1: barrier #2: aborted by rank 0: stop": true,

		"aborted by rank 1: no cheese (rank 1 of this Comm is rank 3 of the job)":  true,
		"aborted by rank 1: no\ncheese (rank 1 of this Comm is rank 3 of the job)": true,
		"aborted by rank 0: no cheese (rank 0 of this Comm is rank 1 of the job)":  false,
		"aborted by rank 0: no cheese (rank 0 of this Comm is rank 10 of the job)": true,

		"invalid argument: root 9":                                        false,
		"ranks disagree: rank 0 has 3 int, rank 1 has 4 int":              false,
		"ranks disagree: rank 0 has an invalid argument (root 9)":         true,
		"ranks disagree: ranks 0 and 2 have an invalid argument (root 9)": true,
		"ranks disagree: rank 0 has an invalid argument: root 9":          true,
	} {
		if got := symptomatic(1, []byte(text)) || peerInvalid.MatchString(text); got != want {
			t.Errorf("%q: got %t", text, got)
		}
	}
}
