#include "agreement.hpp"

#include <c10/util/hash.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "memory.hpp"

namespace huddle {
namespace {

constexpr std::array kind_names{"",     "barrier",    "broadcast", "allreduce", "reduce",    "reduce-scatter",
                                "scan", "all-gather", "gather",    "scatter",   "all-to-all"};
constexpr std::array operator_names{"", "sum", "mean", "product", "min", "max", "and", "or", "xor"};

// FNV-1a with a final mix, since std::hash need not be the same on two hosts.
uint64_t hash_of(const std::string& text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) {
    hash = (hash ^ byte) * 0x100000001b3;
  }
  return c10::twang_mix64(hash);
}

// Returns the lengths that are the same on every rank, in words.
std::string common_lengths(const Call& call) {
  const bool scatters = call.kind == HUDDLE_SCATTER || call.kind == HUDDLE_REDUCE_SCATTER;
  const Counts& counts = scatters ? call.src_counts : call.dst_counts;
  const Counts lengths = lengths_of(scatters || call.kind == HUDDLE_BROADCAST ? call.dsts : call.srcs);
  if (call.each || !counts.empty()) {
    return list_text(call.each ? lengths : counts);
  }
  return std::to_string(std::reduce(lengths.begin(), lengths.end()));
}

// Returns all that the ranks must agree on.
std::string common_text(const Call& call) {
  std::string text = kind_names.at(call.kind);
  if (call.kind != HUDDLE_BARRIER) {
    text += c10::str(" of ", call.kind == HUDDLE_ALLTOALL ? "" : common_lengths(call) + " ", name_of(call.dtype()));
  }
  if (call.op) {
    text += c10::str(" ", operator_names.at(*call.op));
  }
  if (call.kind == HUDDLE_BROADCAST || call.kind == HUDDLE_REDUCE || call.kind == HUDDLE_GATHER ||
      call.kind == HUDDLE_SCATTER) {
    text += c10::str(", root ", call.root);
  }
  return call.label.empty() ? text : c10::str(text, " (", call.label, ")");
}

bool overlap(const Extent& a, const Extent& b) { return a.start < b.end && b.start < a.end; }

void widen(Extent& extent, const Tensors& tensors) {
  for (const at::Tensor& tensor : tensors) {
    if (const auto start = tensor.numel() > 0 ? window_address(tensor) : std::nullopt) {
      extent = {.start = std::min(extent.start, *start), .end = std::max(extent.end, *start + tensor.nbytes())};
    }
  }
}

}  // namespace

Digest digest_of(const Call& call, int rank) {
  Digest digest;
  if (!call.invalid.empty()) {
    return digest;
  }
  digest.hash = hash_of(common_text(call)) | 1U;
  if (call.kind == HUDDLE_ALLTOALL) {
    for (size_t peer = 0; peer < call.src_counts.size(); ++peer) {
      digest.balance += hash_of(c10::str(rank, " ", peer, " ", call.src_counts[peer]));
      digest.balance -= hash_of(c10::str(peer, " ", rank, " ", call.dst_counts[peer]));
    }
  }
  widen(digest.read, call.srcs);
  widen(call.kind == HUDDLE_BROADCAST && call.root == rank ? digest.read : digest.written, call.dsts);
  return digest;
}

std::string text_of(const Call& call) {
  if (!call.invalid.empty()) {
    return "a bad argument: " + call.invalid;
  }
  if (call.kind != HUDDLE_ALLTOALL) {
    return common_text(call);
  }
  return c10::str(common_text(call), ", sending ", list_text(call.src_counts), " and expecting ",
                  list_text(call.dst_counts));
}

std::optional<Fault> find_fault(std::span<const Digest> digests) {
  std::vector<int> everyone(digests.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  for (const int rank : everyone) {
    if (digests[rank].hash == 0) {
      return Fault{"the call is refused", {rank}};
    }
  }
  uint64_t balance = 0;
  for (const int rank : everyone) {
    if (digests[rank].hash != digests[0].hash) {
      return Fault{"ranks disagree", {0, rank}};
    }
    balance += digests[rank].balance;
  }
  if (balance != 0) {
    return Fault{"ranks disagree", everyone};
  }
  for (const int writer : everyone) {
    const Extent& written = digests[writer].written;
    for (int other = 0; written.end > 0 && other < std::ssize(digests); ++other) {
      if (other != writer && (overlap(written, digests[other].read) || overlap(written, digests[other].written))) {
        return Fault{"one rank's output is shared memory that another also passes", {writer, other}};
      }
    }
  }
  return std::nullopt;
}

}  // namespace huddle
