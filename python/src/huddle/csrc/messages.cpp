#include "messages.hpp"

#include "buffers.hpp"
#include "errors.hpp"
#include "memory.hpp"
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

  // Is advance, for a message that has arrived, left or failed. outcome throws the failure, or returns the source.
  template <class Outcome>
  bool deliver(Timeout span, const Outcome& outcome) {
    if (seen_to_end_.exchange(true)) {
      return sleep(span);
    }
    std::exception_ptr error;
    try {
      const PlainOperations plain;
      source_ = outcome();
      buffers_.deliver();
    } catch (...) {
      error = std::current_exception();
    }
    end(error);
    return true;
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
  std::atomic<bool> seen_to_end_ = false;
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
    return status != HUDDLE_PENDING && deliver(span, [&] {
             group().comm().check(status);
             return message.source;
           });
  }

  huddle_work handle_ = nullptr;
};

class CourierMessage final : public GroupMessage {
 public:
  using GroupMessage::GroupMessage;

 private:
  void post(const at::Tensor& dense) override {
    const PlainOperations plain;
    links().check();
    const auto& [sends, peer, tag] = envelope();
    // The receive may overlap a window's data, which would then change as it was sent.
    data_ = sends && window_address(dense) ? dense.clone() : dense;
    Courier& courier = links().courier();
    outcome_ = sends ? courier.send(data_, peer.value_or(0), tag) : courier.receive(data_, peer, tag);
  }

  bool advance(Timeout span, bool /*patient*/) override {
    if (!envelope().peer) {
      links().heed_aborts();  // The loss of one link does not fail this receive.
    }
    return outcome_.wait_for(span) == std::future_status::ready && deliver(span, [&] {
             try {
               return outcome_.get();
             } catch (const LinkLost& loss) {
               const std::string cause = links().lose(loss.peer, loss);
               group().abort(cause);
               fail(cause);
             }
           });
  }

  Links& links() const { return *group().links(); }

  at::Tensor data_;
  Courier::Outcome outcome_;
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
    message = c10::make_intrusive<CourierMessage>(std::move(facts), group, envelope);
  } else {
    message = c10::make_intrusive<LibraryMessage>(std::move(facts), group, envelope);
  }
  message->start(tensors);
  return message;
}

}  // namespace huddle
