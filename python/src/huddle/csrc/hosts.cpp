#include "hosts.hpp"

#include <algorithm>

#include "agreement.hpp"
#include "errors.hpp"

namespace huddle {
namespace {

constexpr size_t text_bytes = 512;

// Returns a buffer's elements as one row: a view if it has one piece, and otherwise a copy.
at::Tensor joined(const Tensors& pieces, at::ScalarType dtype) {
  if (pieces.size() == 1) {
    return pieces[0].view({-1});
  }
  return pieces.empty() ? at::empty({0}, dtype) : at::cat(c10::fmap(pieces, bytes_of)).view(dtype);
}

// Copies consecutive elements of row into the pieces.
void copy_into(const Tensors& pieces, const at::Tensor& row) {
  int64_t start = 0;
  for (const at::Tensor& piece : pieces) {
    const at::Tensor part = row.narrow(0, start, piece.numel());
    if (part.const_data_ptr() != piece.const_data_ptr()) {
      bytes_of(piece).copy_(bytes_of(part));
    }
    start += piece.numel();
  }
}

// Divides a row among size ranks: by counts, or evenly if there are none.
Tensors shards_of(const at::Tensor& row, const Counts& counts, int size) {
  return counts.empty() ? row.tensor_split(size)
                        : row.split_with_sizes(std::vector<int64_t>(counts.begin(), counts.end()));
}

at::Tensor as_real(const at::Tensor& row) { return row.is_complex() ? at::view_as_real(row).view({-1}) : row; }

at::Tensor as_signed(const at::Tensor& row) {
  switch (row.itemsize()) {
    case 2: return row.view(at::kShort);
    case 4: return row.view(at::kInt);
    case 8: return row.view(at::kLong);
    default: return row.view(at::kChar);
  }
}

// Takes the minimum or the maximum as the library does: a NaN wins, and -0 is below +0.
void keep_extreme(const at::Tensor& acc, const at::Tensor& next, bool greatest) {
  const at::Tensor bits = as_signed(acc);
  const at::Tensor next_bits = as_signed(next);
  at::Tensor wins;
  if (acc.is_floating_point()) {
    const at::Tensor breaks_tie = (next == acc) & (greatest ? next_bits > bits : next_bits < bits);
    wins = (greatest ? next > acc : next < acc) | next.isnan() | breaks_tie;
  } else {
    wins = greatest ? next_bits > bits : next_bits < bits;
    if (!acc.is_signed()) {  // PyTorch cannot compare most unsigned types.
      wins ^= (next_bits ^ bits) < 0;
    }
  }
  bits.copy_(at::where(wins, next_bits, bits));
}

// Sets acc to acc op next.
void combine(const at::Tensor& acc, const at::Tensor& next, huddle_op op) {
  const bool integers = at::isIntegralType(acc.scalar_type(), /*includeBool=*/false);
  const at::Tensor a = integers ? as_signed(acc) : acc;
  const at::Tensor b = integers ? as_signed(next) : next;
  switch (op) {
    case HUDDLE_SUM:
    case HUDDLE_MEAN: a.add_(b); break;
    case HUDDLE_PRODUCT: a.mul_(b); break;
    case HUDDLE_MIN:
    case HUDDLE_MAX: keep_extreme(acc, next, op == HUDDLE_MAX); break;
    case HUDDLE_AND: a.bitwise_and_(b); break;
    case HUDDLE_OR: a.bitwise_or_(b); break;
    case HUDDLE_XOR: a.bitwise_xor_(b); break;
  }
}

}  // namespace

Hosts::Hosts(const Comm& comm, Links& links, std::vector<std::vector<int>> ranks_by_host, int rank, Timeout timeout)
    : comm_(comm), links_(links), ranks_by_host_(std::move(ranks_by_host)), rank_(rank), timeout_(timeout) {
  for (const auto& ranks : ranks_by_host_) {
    size_ += static_cast<int>(ranks.size());
  }
}

int Hosts::host_of(int rank) const {
  const auto has_it = [rank](const auto& ranks) { return std::ranges::binary_search(ranks, rank); };
  return static_cast<int>(std::ranges::find_if(ranks_by_host_, has_it) - ranks_by_host_.begin());
}

int Hosts::place_of(int rank) const {
  const auto& ranks = ranks_by_host_[host_of(rank)];
  return static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
}

void Hosts::run(const Call& call) {
  std::string disagreement;
  try {
    links_.check();
    disagreement = compare(call);
    if (disagreement.empty()) {
      move(call);
    }
  } catch (const std::exception& error) {
    const std::string cause = links_.abort(describe(error));
    huddle_abort(comm_.handle(), cause.c_str());
    fail(cause);
  }
  if (!disagreement.empty()) {
    fail(disagreement);
  }
}

// Returns what is wrong with the ranks' calls, or nothing.
std::string Hosts::compare(const Call& call) {
  Digest own = digest_of(call, rank_);
  const at::Tensor digests = gather_records(at::from_blob(&own, {sizeof own}, at::kByte));
  const auto fault = find_fault({static_cast<const Digest*>(digests.const_data_ptr()), static_cast<size_t>(size_)});
  if (!fault) {
    return "";
  }
  std::string text = text_of(call).substr(0, text_bytes - 1);
  text.resize(text_bytes);
  const at::Tensor texts = gather_records(at::from_blob(text.data(), {text_bytes}, at::kByte));
  const auto said = [&](int rank) {
    return c10::str("rank ", rank, " has ", static_cast<const char*>(texts[rank].const_data_ptr()));
  };
  return fault->what + ": " + c10::Join("; ", c10::fmap(fault->ranks, said));
}

// Returns every rank's record, one to a row. Each goes straight to every rank, so that nobody is
// taken for absent who is only waiting for another.
at::Tensor Hosts::gather_records(const at::Tensor& own) {
  at::Tensor records = own.repeat({size_, 1});
  Links::Round round(links_, timeout_);
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_) {
      round.receive(records[peer], peer);
      round.send(records[rank_], peer);
    }
  }
  // The library sees a death on this host even if the rank's children keep its connections open.
  comm_.run({}, timeout_);
  round.finish();
  return records;
}

void Hosts::move(const Call& call) {
  if (call.each) {
    for (size_t i = 0; i < call.dsts.size(); ++i) {
      move({.kind = call.kind, .dsts = {call.dsts[i]}, .srcs = {call.srcs[i]}, .op = call.op});
    }
  } else if (call.op) {
    reduce(call);
  } else if (call.kind == HUDDLE_BROADCAST) {
    broadcast(call);
  } else if (call.kind != HUDDLE_BARRIER) {
    exchange(call);
  }
}

// One rank of each host gets the data, along a binomial tree, and then hands it round its host.
void Hosts::broadcast(const Call& call) {
  const int hosts = static_cast<int>(ranks_by_host_.size());
  const int root_host = host_of(call.root);
  const auto carrier = [&](int distance) {
    return distance == 0 ? call.root : ranks_by_host_[(root_host + distance) % hosts].front();
  };
  const int distance = (host_of(rank_) - root_host + hosts) % hosts;
  for (int reached = 1; reached < hosts && carrier(distance) == rank_; reached *= 2) {
    Links::Round round(links_, timeout_);
    if (distance < reached && distance + reached < hosts) {
      round.send(call.dsts[0], carrier(distance + reached));
    } else if (distance >= reached && distance < 2 * reached) {
      round.receive(call.dsts[0], carrier(distance - reached));
    }
    round.finish();
  }
  comm_.run({.kind = HUDDLE_BROADCAST, .dsts = call.dsts, .root = place_of(carrier(distance))}, Timeout::zero());
}

// Runs a gather, a scatter, an all-gather or an all-to-all: each shard goes straight to the rank that takes it.
void Hosts::exchange(const Call& call) {
  const at::Tensor src = joined(call.srcs, call.dtype());
  const at::Tensor dst = joined(call.dsts, call.dtype());
  const auto for_root_only = [&](const at::Tensor& row) {
    Tensors rows(size_, row.narrow(0, 0, 0));
    rows[call.root] = row;
    return rows;
  };
  const Tensors takes = call.kind == HUDDLE_SCATTER ? for_root_only(dst) : shards_of(dst, call.dst_counts, size_);
  Tensors gives(size_, src);
  if (call.kind != HUDDLE_ALLGATHER) {
    gives = call.kind == HUDDLE_GATHER ? for_root_only(src) : shards_of(src, call.src_counts, size_);
  }

  Links::Round round(links_, timeout_);
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_) {
      round.receive(takes[peer], peer);
      round.send(gives[peer], peer);
    }
  }
  copy_into({takes[rank_]}, gives[rank_]);
  round.finish();
  copy_into(call.dsts, dst);
}

// The first few ranks of every host, as many as the smallest host has, each take a shard:
//
//   on each host    a reduce-scatter leaves each of them a shard of the host's sum
//   across hosts    the ranks with the same shard combine theirs, in the hosts' order
//   on each host    an all-gather hands the shards round
//
// 16-bit floats are widened first, and rounded only when the whole sum is known.
void Hosts::reduce(const Call& call) {
  const huddle_op op = call.op.value_or(HUDDLE_SUM);
  const at::Tensor src = joined(call.srcs, call.dtype());
  const at::ScalarType dtype = as_real(src).scalar_type();
  const at::Tensor wide = as_real(src).to(at::isReducedFloatingType(dtype) ? at::kFloat : dtype);

  const auto smallest = std::ranges::min(ranks_by_host_, {}, &std::vector<int>::size).size();
  Counts counts = lengths_of(wide.tensor_split(static_cast<int64_t>(smallest)));
  counts.resize(comm_.global_ranks().size());
  const at::Tensor partial = at::empty({static_cast<int64_t>(counts[place_of(rank_)])}, wide.scalar_type());
  comm_.run({.kind = HUDDLE_REDUCE_SCATTER,
             .dsts = {partial},
             .srcs = {wide},
             .op = op == HUDDLE_MEAN ? HUDDLE_SUM : op,
             .src_counts = counts},
            Timeout::zero());

  const at::Tensor shard = partial.numel() > 0 ? reduce_across_hosts(partial, op, dtype) : partial.to(dtype);

  const bool in_place = call.kind == HUDDLE_ALLREDUCE && call.dsts.size() == 1;
  const at::Tensor result = in_place ? call.dsts[0].view({-1}) : at::empty_like(src);
  comm_.run({.kind = HUDDLE_ALLGATHER, .dsts = {as_real(result)}, .srcs = {shard}, .dst_counts = counts},
            Timeout::zero());
  copy_into(call.dsts, call.kind == HUDDLE_REDUCE_SCATTER ? shards_of(result, call.src_counts, size_)[rank_] : result);
}

// Returns the reduction of every host's partial result, as dtype. Each host computes one part, so all get the same
// bits.
at::Tensor Hosts::reduce_across_hosts(const at::Tensor& partial, huddle_op op, at::ScalarType dtype) {
  const int hosts = static_cast<int>(ranks_by_host_.size());
  const int own = host_of(rank_);
  const int place = place_of(rank_);
  const auto swap = [&](const Tensors& takes, const Tensors& gives) {
    Links::Round round(links_, timeout_);
    for (int host = 0; host < hosts; ++host) {
      if (host != own) {
        round.receive(takes[host], ranks_by_host_[host][place]);
        round.send(gives[host], ranks_by_host_[host][place]);
      }
    }
    round.finish();
  };

  const Tensors parts = partial.tensor_split(hosts);
  Tensors terms;
  for (int host = 0; host < hosts; ++host) {
    terms.push_back(host == own ? parts[own] : at::empty_like(parts[own]));
  }
  swap(terms, parts);
  for (int host = 1; host < hosts; ++host) {
    combine(terms[0], terms[host], op);
  }
  if (op == HUDDLE_MEAN) {
    terms[0].div_(size_);
  }

  at::Tensor result = partial.scalar_type() == dtype ? partial : at::empty(partial.sizes(), dtype);
  const Tensors results = result.tensor_split(hosts);
  results[own].copy_(terms[0]);
  swap(results, Tensors(hosts, results[own]));
  return result;
}

}  // namespace huddle
