// The backend's exceptions.
#pragma once

#include <exception>
#include <string>

namespace huddle {

// Throws torch.distributed.DistBackendError.
[[noreturn]] void fail(const std::string& text);

// Returns an exception's text, without PyTorch's backtrace.
std::string describe(const std::exception& error);

// Reports whether this process is a forked child of the one that loaded the backend. Such a
// child has none of its parent's threads, and may find any mutex locked.
bool forked();

void refuse_if_forked();

}  // namespace huddle
