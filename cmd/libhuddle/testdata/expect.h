/* What the test programs have in common. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "huddle.h"

static inline void expect(int holds, int line, const char *condition) {
	if (holds) return;
	(void)fprintf(stderr, "line %d: not %s\n%s\n", line, condition, huddle_error_text());
	exit(1);
}

#define EXPECT(condition) expect(!!(condition), __LINE__, #condition)
#define OK(call) EXPECT((call) == HUDDLE_OK)
#define FAILS(call, status, text) EXPECT((call) == (status) && strstr(huddle_error_text(), text))
#define CALL(...) (&(huddle_call){.struct_size = sizeof(huddle_call), __VA_ARGS__})
#define LENGTH(array) (sizeof(array) / sizeof *(array))
