// How ranks on several hosts compare their calls, as the library does for those on one.
#pragma once

#include <cstdint>
#include <span>

#include "call.hpp"

namespace huddle {

// A range of window addresses.
struct Extent {
  uint64_t start = UINT64_MAX;
  uint64_t end = 0;
};

// What a rank tells every other about its call.
struct Digest {
  uint64_t hash = 0;     // of all that the ranks must agree on, or 0 for a bad argument
  uint64_t balance = 0;  // for an all-to-all, a hash of what it sends less one of what it expects
  Extent written;
  Extent read;
};

Digest digest_of(const Call& call, int rank);

// Returns the call in words, for when the digests show a fault.
std::string text_of(const Call& call);

// What is wrong with the ranks' calls, and the ranks whose texts show it.
struct Fault {
  std::string what;
  std::vector<int> ranks;
};

// Every rank has the same digests, and so reaches the same verdict.
std::optional<Fault> find_fault(std::span<const Digest> digests);

}  // namespace huddle
