// Intrusive reference counting. Counts are not atomic: the host serialises all recording, as Python's GIL
// does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace fl {

class Counted {
 public:
  Counted() = default;
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  virtual ~Counted() = default;

  /// A step makes and drops hundreds of these objects, so their memory is recycled.
  static void* operator new(size_t bytes);
  static void operator delete(void* memory, size_t bytes);

  int32_t references() const { return references_; }
  void retain() const { ++references_; }
  void release() const {
    if (--references_ == 0) destroy(this);
  }

 private:
  /// Deletes without deep recursion, however long the chain of objects that it frees.
  static void destroy(const Counted* object);

  mutable int32_t references_ = 0;
};

/// An owning pointer. `T` may be incomplete wherever the pointer is only copied or dropped.
template <class T>
class Ref {
 public:
  Ref() = default;
  explicit Ref(T* object) : object_(object) {
    if (object_) object_->retain();
  }
  Ref(const Ref& other) : object_(other.object_) {
    if (object_) object_->retain();
  }
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  ~Ref() {
    if (object_) object_->release();
  }
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }

  T* get() const { return static_cast<T*>(object_); }
  T* operator->() const { return get(); }
  T& operator*() const { return *get(); }
  explicit operator bool() const { return object_ != nullptr; }
  bool operator==(const Ref&) const = default;

 private:
  Counted* object_ = nullptr;
};

template <class T, class... Arguments>
Ref<T> make_ref(Arguments&&... arguments) {
  return Ref<T>(new T(std::forward<Arguments>(arguments)...));
}

}  // namespace fl
