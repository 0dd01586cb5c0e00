#include "memory.hpp"

#include <c10/core/CPUAllocator.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>

#include "errors.hpp"

namespace huddle {
namespace {

// A forked child inherits an allocation's mapping, through which it would see and change the parent's values, and
// read zeros once the parent freed it.
//
// So an allocation that is no window is copied before a fork, and the child puts the copy in its place. The parent
// keeps the copy until its next collective, so that children that are forked in a row share its pages.
//
// A window stays shared, and is freed only when the children that were forked during its life are gone. To know
// that, fork number n gets a lock on byte n of a file. A mapped page holds the lock, and only the child keeps that
// page.
class Allocations {
 public:
  // It is never destroyed, because tensors may outlive static objects.
  static Allocations& all() {
    static auto* const instance = new Allocations;
    return *instance;
  }

  void add(void* data, size_t bytes, std::optional<uint64_t> window) {
    const std::scoped_lock lock(mutex_);
    free_dropped();
    live_[static_cast<char*>(data)] = {.bytes = bytes, .window = window, .first_fork = forks_};
  }

  void drop(void* data) {
    const std::scoped_lock lock(mutex_);
    Allocation allocation = live_.extract(static_cast<char*>(data)).mapped();
    allocation.drop_copy();
    dropped_[{allocation.window ? allocation.first_fork : forks_, forks_}].push_back(data);
    free_dropped();
  }

  void drop_copies() {
    const std::scoped_lock lock(mutex_);
    for (auto& [start, allocation] : live_) {
      allocation.drop_copy();
    }
    has_copies = false;
  }

  static inline std::atomic<bool> has_copies = false;

  std::optional<uint64_t> window_address(const char* address) {
    const std::scoped_lock lock(mutex_);
    const auto after = live_.upper_bound(address);
    if (after == live_.begin()) {
      return std::nullopt;
    }
    const auto& [start, allocation] = *std::prev(after);
    const auto offset = static_cast<size_t>(address - start);
    return allocation.window && offset < allocation.bytes ? std::optional(*allocation.window + offset) : std::nullopt;
  }

 private:
  struct Allocation {
    size_t bytes = 0;
    std::optional<uint64_t> window;
    off_t first_fork = 0;
    void* copy = MAP_FAILED;  // for children

    // Writes only the pages that differ, since the others are shared with earlier children, or take no memory.
    void update_copy(const char* start) {
      if (copy == MAP_FAILED) {
        copy = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      }
      const size_t page = getpagesize();
      for (size_t at = 0; copy != MAP_FAILED && at < bytes; at += page) {
        char* const to = static_cast<char*>(copy) + at;
        if (const size_t length = std::min(page, bytes - at); std::memcmp(to, start + at, length) != 0) {
          std::memcpy(to, start + at, length);
        }
      }
    }

    void drop_copy() {
      if (copy != MAP_FAILED) {
        munmap(std::exchange(copy, MAP_FAILED), bytes);
      }
    }
  };
  using Forks = std::pair<off_t, off_t>;  // the first, and the one after the last

  Allocations() {
    pthread_atfork([] { all().before_fork(); }, [] { all().after_fork(); }, [] { all().in_child(); });
  }

  static struct flock lock_of(Forks forks, short type) {
    return {
        .l_type = type, .l_whence = SEEK_SET, .l_start = forks.first, .l_len = forks.second - forks.first, .l_pid = 0};
  }

  void before_fork() {
    if (forked()) {
      return;
    }
    mutex_.lock();
    for (auto& [start, allocation] : live_) {
      if (!allocation.window) {
        allocation.update_copy(start);
        has_copies = true;
      }
    }
    const int own = open(c10::str("/proc/self/fd/", file_).c_str(), O_RDONLY | O_CLOEXEC);
    const struct flock byte = lock_of({forks_, forks_ + 1}, F_RDLCK);
    page_ = fcntl(own, F_OFD_SETLK, &byte) == 0 ? mmap(nullptr, 1, PROT_NONE, MAP_SHARED, own, 0) : MAP_FAILED;
    close(own);
    if (page_ == MAP_FAILED) {
      last_unmarked_fork_ = forks_;
    }
    ++forks_;
  }

  void after_fork() {
    if (!forked()) {
      munmap(page_, 1);
      mutex_.unlock();
    }
  }

  // If there was no memory for a copy, the child faults when it touches that tensor.
  void in_child() {
    for (const auto& [start, allocation] : live_) {
      const size_t bytes = allocation.bytes;
      if (!allocation.window &&
          (allocation.copy == MAP_FAILED ||
           mremap(allocation.copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED)) {
        mprotect(start, bytes, PROT_NONE);
      }
    }
    live_.clear();  // The child's own children inherit ordinary memory.
  }

  bool are_gone(Forks forks) const {
    struct flock bytes = lock_of(forks, F_WRLCK);
    return bytes.l_len == 0 ||
           (forks.first > last_unmarked_fork_ && fcntl(file_, F_OFD_GETLK, &bytes) == 0 && bytes.l_type == F_UNLCK);
  }

  void free_dropped() {
    for (auto some = dropped_.begin(); some != dropped_.end();) {
      if (are_gone(some->first)) {
        std::ranges::for_each(some->second, huddle_free);
        some = dropped_.erase(some);
      } else {
        ++some;
      }
    }
  }

  const int file_ = memfd_create("forks", MFD_CLOEXEC);
  std::mutex mutex_;
  std::map<char*, Allocation, std::less<>> live_;
  std::map<Forks, std::vector<void*>> dropped_;
  off_t forks_ = 0;
  off_t last_unmarked_fork_ = -1;  // What lived through it is never freed.
  void* page_ = MAP_FAILED;
};

at::Tensor own(void* data, int64_t bytes, std::optional<uint64_t> window) {
  if (data == nullptr) {
    return at::empty({0}, at::kByte);
  }
  Allocations::all().add(data, bytes, window);
  const auto drop = [](void* dropped) {
    if (!forked()) {
      Allocations::all().drop(dropped);
    }
  };
  return at::from_blob(data, {bytes}, drop, at::kByte);
}

}  // namespace

at::Tensor allocate(const Comm& comm, int64_t bytes) {
  void* data = nullptr;
  comm.check(huddle_alloc(comm.handle(), bytes, &data));
  at::Tensor tensor = own(data, bytes, std::nullopt);
  // Resizing it, as offloading does, moves it to ordinary memory.
  c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  storage.set_allocator(c10::GetCPUAllocator());
  storage.set_resizable(true);
  return tensor;
}

at::Tensor allocate_window(const Comm& comm, int64_t bytes, uint64_t id) {
  void* data = nullptr;
  comm.check(huddle_alloc_shared(comm.handle(), bytes, &data));
  return own(data, bytes, id >> 1U);  // Halved, so that adding an offset cannot wrap.
}

void drop_copies_for_children() {
  if (Allocations::has_copies) {
    Allocations::all().drop_copies();
  }
}

std::optional<uint64_t> window_address(const at::Tensor& tensor) {
  return Allocations::all().window_address(static_cast<const char*>(tensor.const_data_ptr()));
}

}  // namespace huddle
