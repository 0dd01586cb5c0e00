// Tensors in the job's shared memory.
#pragma once

#include <cstdint>
#include <optional>

#include "comm.hpp"

namespace huddle {

// Returns a tensor of bytes that the host's other ranks can reach directly. A forked child gets a copy.
at::Tensor allocate(const Comm& comm, int64_t bytes);

// Is a collective that returns the same memory to all of comm's ranks: a window. They pass the same
// id, which no other window has.
at::Tensor allocate_window(const Comm& comm, int64_t bytes, uint64_t id);

// Frees this process's share of the copies that were made for forked children.
void drop_copies_for_children();

// If a tensor begins in a window, returns where, as a number that is the same in every process.
std::optional<uint64_t> window_address(const at::Tensor& tensor);

}  // namespace huddle
