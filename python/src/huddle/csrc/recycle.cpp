// Lets a shared model's backward pass write each large gradient where the one before it was.
//
// Freeing a gradient would not do that. PyTorch asks for aligned memory, and glibc before the fix of its
// bug 30723 cannot fit such a request into a freed block of the same size. So each gradient would
// go to cold memory, and the heap would grow by much of the model's size.
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>
#include <torch/library.h>
#include <unistd.h>

#include <memory>
#include <vector>

namespace huddle {
namespace {

// Is PyTorch's allocator, except that it first looks among the storages that this thread has offered.
// All the memory is that allocator's, and is freed by it.
class Recycler final : public c10::Allocator {
 public:
  // It is never destroyed, because storages point to it.
  static Recycler& instance() {
    static auto* const recycler = new Recycler;
    return *recycler;
  }

  void offer(const c10::Storage& storage) const {
    if (storage.nbytes() > most_kept || storage.data_ptr().get_deleter() != raw_deleter()) {
      return;
    }
    offered_.insert(offered_.begin(), storage);
    size_t bytes = 0;
    std::erase_if(offered_, [&](const c10::Storage& each) { return (bytes += each.nbytes()) > most_kept; });
  }

  // Calls madvise on the whole pages of what was offered and has no other user.
  static void advise(int advice) {
    const auto page = static_cast<size_t>(getpagesize());
    std::erase_if(offered_, [](const c10::Storage& each) { return !each.unique(); });
    for (const c10::Storage& storage : offered_) {
      void* start = storage.mutable_data();
      size_t bytes = storage.nbytes();
      if (std::align(page, page, start, bytes) != nullptr) {
        madvise(start, bytes / page * page, advice);
      }
    }
  }

  c10::DataPtr allocate(size_t bytes) override {
    for (auto storage = offered_.begin(); storage != offered_.end(); ++storage) {
      if (storage->nbytes() == bytes && storage->unique()) {
        c10::DataPtr memory = storage->set_data_ptr({});
        offered_.erase(storage);
        return memory;
      }
    }
    return base_->allocate(bytes);
  }

  c10::DeleterFnPtr raw_deleter() const override { return base_->raw_deleter(); }

  void copy_data(void* dst, const void* src, size_t bytes) const override { base_->copy_data(dst, src, bytes); }

 private:
  static constexpr size_t most_kept = 32 << 20;                   // bytes; glibc gives larger blocks straight back
  static inline thread_local std::vector<c10::Storage> offered_;  // the newest first
  c10::Allocator* const base_ = c10::GetDefaultCPUAllocator();
};

// Puts the recycler in the place of PyTorch's allocator, or takes it out. A program's own allocator stays.
void set_recycling(bool on) {
  c10::Allocator* const recycler = &Recycler::instance();
  c10::Allocator* const usual = c10::GetDefaultCPUAllocator();
  if (c10::GetCPUAllocator() == (on ? usual : recycler)) {
    c10::SetCPUAllocator(on ? recycler : usual);
  }
  // The pages would lie idle while the next pass's activations grow. The addresses stay, for the reason above.
  // Asking for the pages all at once takes half the time that faults do, and a kernel that cannot ignores it.
  constexpr int populate_write = 23;  // Older headers lack MADV_POPULATE_WRITE.
  Recycler::advise(on ? populate_write : MADV_DONTNEED);
}

// Offers a tensor's memory to a later allocation of its size, for when nothing else refers to it.
void recycle(const at::Tensor& tensor) { Recycler::instance().offer(tensor.storage()); }

}  // namespace

TORCH_LIBRARY_FRAGMENT(huddle, library) {
  library.def("set_recycling", set_recycling);
  library.def("recycle", recycle);
}

}  // namespace huddle
