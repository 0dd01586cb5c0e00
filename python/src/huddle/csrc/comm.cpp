#include "comm.hpp"

#include <algorithm>

#include "errors.hpp"

namespace huddle {
namespace {

using Pieces = c10::SmallVector<huddle_piece, 4>;

Pieces pieces_of(const Tensors& tensors) {
  Pieces pieces;
  for (const at::Tensor& tensor : tensors) {
    pieces.push_back({tensor.data_ptr(), static_cast<size_t>(tensor.numel())});
  }
  return pieces;
}

const char* text_or_null(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

const size_t* counts_or_null(const Counts& counts) { return counts.empty() ? nullptr : counts.data(); }

}  // namespace

double seconds_of(Timeout timeout) {
  return timeout > Timeout::zero() ? std::chrono::duration<double>(timeout).count() : -1;
}

void check(huddle_status status, const std::vector<int>& global_ranks) {
  if (status == HUDDLE_OK) {
    return;
  }
  const std::string text = huddle_error_text();
  std::vector<int> blamed(huddle_error_ranks(nullptr, 0));
  huddle_error_ranks(blamed.data(), blamed.size());
  // An abort blames the rank that gave up, and its cause may begin with those that it waited for.
  for (int rank = 0; status == HUDDLE_ABORTED && rank < std::ssize(global_ranks); ++rank) {
    const bool named =
        text.find(c10::str(": rank ", rank, " ")) != std::string::npos || text.find(": ranks ") != std::string::npos;
    if (named && std::ranges::find(blamed, rank) == blamed.end()) {
      blamed.push_back(rank);
    }
  }
  std::vector<std::string> notes;
  for (const int rank : blamed) {
    if (rank >= 0 && rank < std::ssize(global_ranks) && global_ranks[rank] != rank) {
      notes.push_back(c10::str("rank ", rank, " here is global rank ", global_ranks[rank]));
    }
  }
  fail(notes.empty() ? text : c10::str(text, " (", c10::Join(", ", notes), ")"));
}

void Comm::run(const Call& call, Timeout limit) const {
  huddle_call c{};
  c.struct_size = sizeof c;
  c.kind = call.kind;
  c.root = call.root;
  c.each = static_cast<int>(call.each);
  c.dst_counts = counts_or_null(call.dst_counts);
  c.src_counts = counts_or_null(call.src_counts);
  c.label = text_or_null(call.label);
  c.invalid = text_or_null(call.invalid);
  c.timeout = std::max(seconds_of(limit), 0.0);
  if (call.kind != HUDDLE_BARRIER && call.invalid.empty()) {
    c.type = movable_type(call.dtype());
  }
  if (call.op) {
    c.op = *call.op;
  }
  if (c.type == HUDDLE_BOOL && c.op >= HUDDLE_AND) {
    c.type = HUDDLE_UINT8;
  }

  const Pieces dsts = pieces_of(call.dsts);
  const Pieces srcs = pieces_of(call.srcs);
  if (dsts.size() == 1 && !call.each) {
    c.dst = dsts[0].data;
    c.dst_count = dsts[0].count;
  } else if (!dsts.empty()) {
    c.dst_pieces = dsts.data();
    c.dst_piece_count = dsts.size();
  }
  if (srcs.size() == 1 && !call.each) {
    c.src = srcs[0].data;
    c.src_count = srcs[0].count;
  } else if (!srcs.empty()) {
    c.src_pieces = srcs.data();
    c.src_piece_count = srcs.size();
  }
  check(huddle_do(handle_, &c));
}

}  // namespace huddle
