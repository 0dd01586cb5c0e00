#include "messages.hpp"

#include "buffers.hpp"
#include "errors.hpp"
#include "python.hpp"
#include "request.hpp"

namespace huddle {
namespace {

// What messages within a host and across hosts have in common.
class GroupMessage : public Message {
 public:
  GroupMessage(Facts facts, std::shared_ptr<Group> group, Envelope envelope)
      : Message(std::move(facts)), group_(std::move(group)), envelope_(envelope) {}

  void start(const Tensors& tensors) {
    try {
      const PlainOperations plain;
      dense_ = envelope_.sends ? Buffers::read(only(tensors)) : buffers_.write(only(tensors));
      movable_type(dense_.scalar_type());
    } catch (const std::exception& error) {
      // A message cannot be refused as a collective can, and the peer must not wait for it.
      break_group(describe(error));
      fail(describe(error));
    }
    post(dense_);
    group_->mailbox().keep(self());
  }

  int sourceRank() const override {
    const_cast<GroupMessage*>(this)->wait(kNoTimeout);  // NOLINT(cppcoreguidelines-pro-type-const-cast)
    return source_;
  }

 protected:
  virtual void post(const at::Tensor& dense) = 0;

  c10::intrusive_ptr<Message> self() { return c10::intrusive_ptr<Message>::reclaim_copy(this); }
  const Group& group() const { return *group_; }
  const Envelope& envelope() const { return envelope_; }
  const at::Tensor& dense() const { return dense_; }

  // Ends the work. outcome throws if the message has failed, and otherwise returns its source.
  template <class Outcome>
  void deliver(const Outcome& outcome) {
    std::exception_ptr error;
    try {
      const PlainOperations plain;
      source_ = outcome();
      buffers_.deliver();
    } catch (...) {
      error = std::current_exception();
    }
    end(error);
  }

 private:
  void attend() override { group_->mailbox().attend(self()); }

  void has_waited(Timeout total) override {
    const Timeout limit = group_->timeout();
    if (limit > Timeout::zero() && total >= limit) {
      const auto& peer = envelope_.peer;
      break_group(c10::str(envelope_.sends ? "a send to " : "a receive from ",
                           peer ? c10::str("global rank ", group_->plan().members[*peer].global_rank) : "any rank",
                           " with tag ", envelope_.tag, " timed out after ", seconds_of(limit), "s"));
    }
  }

  void break_group(const std::string& cause) override { group_->abort(cause); }

  std::shared_ptr<Group> group_;
  Envelope envelope_;
  Buffers buffers_;
  at::Tensor dense_;
  int source_ = -1;
};

class LibraryMessage final : public GroupMessage {
 public:
  using GroupMessage::GroupMessage;
  ~LibraryMessage() override { huddle_release(handle_); }

 private:
  void post(const at::Tensor& dense) override {
    const Comm& comm = group().comm();
    const huddle_type type = movable_type(dense.scalar_type());
    const int peer = envelope().peer.value_or(HUDDLE_ANY_SOURCE);
    const int tag = envelope().tag;
    comm.check(envelope().sends
                   ? huddle_start_send(comm.handle(), dense.const_data_ptr(), dense.numel(), type, peer, tag, &handle_)
                   : huddle_start_recv(comm.handle(), dense.data_ptr(), dense.numel(), type, peer, tag, &handle_));
  }

  bool advance(Timeout span, bool /*patient*/) override {
    huddle_message message{.source = -1, .tag = 0, .count = 0};
    const huddle_status status = huddle_wait(handle_, std::max(seconds_of(span), 0.0), &message);
    if (status == HUDDLE_PENDING) {
      return false;
    }
    if (seen_to_end_.exchange(true)) {
      return sleep(span);
    }
    deliver([&] {
      group().comm().check(status);
      return message.source;
    });
    return true;
  }

  huddle_work handle_ = nullptr;
  std::atomic<bool> seen_to_end_ = false;
};

// Gloo's messages can only be waited for, with no way out but to close the links. So once somebody
// asks after one, a thread does that waiting.
//
// Gloo moves bytes, and does not say how many arrived. So a message travels as a copy, behind a header.
class GlooMessage final : public GroupMessage {
 public:
  using GroupMessage::GroupMessage;

 private:
  struct Header {
    at::ScalarType dtype;
    int64_t bytes;
  };

  Header& header() const { return *static_cast<Header*>(packet_.data_ptr()); }
  at::Tensor body() const { return packet_.narrow(0, sizeof(Header), header().bytes); }

  void post(const at::Tensor& dense) override {
    const PlainOperations plain;
    packet_ = at::empty({static_cast<int64_t>(sizeof(Header) + dense.nbytes())}, at::kByte);
    header() = {.dtype = dense.scalar_type(), .bytes = static_cast<int64_t>(dense.nbytes())};
    if (envelope().sends) {
      body().copy_(bytes_of(dense));
    }
    work_ = group().links()->start_message(envelope().sends, packet_, envelope().peer, envelope().tag);
  }

  // Returns the source of the packet that has arrived.
  int unpack() {
    const int source = work_->sourceRank();
    if (header().dtype != dense().scalar_type()) {
      // The message cannot be put back, and the next one would be taken for it.
      const std::string cause = c10::str("global rank ", group().plan().members[source].global_rank, " sent ",
                                         name_of(header().dtype), " to a receive of ", name_of(dense().scalar_type()));
      group().abort(cause);
      fail(cause);
    }
    bytes_of(dense()).narrow(0, 0, header().bytes).copy_(body());
    return source;
  }

  bool advance(Timeout span, bool /*patient*/) override {
    if (!awaited_.exchange(true)) {
      start_thread([this, alive = self()] {
        deliver([&] {
          group().links()->wait_for_message(*work_, envelope().peer);
          return envelope().sends ? -1 : unpack();
        });
      });
    }
    return sleep(span);
  }

  at::Tensor packet_;
  c10::intrusive_ptr<c10d::Work> work_;
  std::atomic<bool> awaited_ = false;
};

}  // namespace

c10::intrusive_ptr<c10d::Work> start_message(const std::shared_ptr<Group>& group, Facts facts, const Tensors& tensors,
                                             Envelope envelope) {
  if (envelope.tag < 0) {
    fail(c10::str("tag ", envelope.tag, " is negative"));
  }
  if (envelope.peer && (*envelope.peer < 0 || *envelope.peer >= group->size())) {
    fail(c10::str(*envelope.peer, " is not a rank from 0 to ", group->size() - 1));
  }
  c10::intrusive_ptr<GroupMessage> message;
  if (group->links() != nullptr) {
    message = c10::make_intrusive<GlooMessage>(std::move(facts), group, envelope);
  } else {
    message = c10::make_intrusive<LibraryMessage>(std::move(facts), group, envelope);
  }
  message->start(tensors);
  return message;
}

}  // namespace huddle
