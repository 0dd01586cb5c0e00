#include "errors.hpp"

#include <c10/util/Exception.h>
#include <pthread.h>

namespace huddle {
namespace {

bool is_child = false;
[[maybe_unused]] const int marks_children = pthread_atfork(nullptr, nullptr, [] { is_child = true; });

}  // namespace

void fail(const std::string& text) { C10_THROW_ERROR(DistBackendError, text); }

std::string describe(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  return torch_error != nullptr ? torch_error->what_without_backtrace() : error.what();
}

bool forked() { return is_child; }

void refuse_if_forked() {
  if (is_child) {
    fail(
        "huddle does not work in a forked child of a rank; start the process with spawn, or fork before any group is "
        "made");
  }
}

}  // namespace huddle
