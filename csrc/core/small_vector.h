#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <utility>

namespace fl {

/// A vector that keeps its first N elements inline, so that recording a node does not call malloc.
template <class T, uint32_t N>
class SmallVector {
 public:
  using value_type = T;

  SmallVector() {}
  SmallVector(std::initializer_list<T> items) { append(items.begin(), items.end()); }
  explicit SmallVector(size_t count, const T& value = T()) { resize(count, value); }
  template <std::forward_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    append(first, last);
  }
  SmallVector(const SmallVector& other) { append(other.begin(), other.end()); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { reset(); }

  SmallVector& operator=(SmallVector other) noexcept {
    reset();
    take(other);
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  T& back() { return data_[checked(size_ - 1)]; }
  T& operator[](size_t i) { return data_[checked(i)]; }
  const T* data() const { return data_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  const T& back() const { return data_[checked(size_ - 1)]; }
  const T& operator[](size_t i) const { return data_[checked(i)]; }

  void push_back(T item) {
    if (size_ == capacity_) grow(2 * size_t{capacity_});
    std::construct_at(data_ + size_++, std::move(item));
  }
  void pop_back() { std::destroy_at(data_ + --size_); }
  void clear() {
    while (size_ > 0) pop_back();
  }

  void resize(size_t count, const T& value = T()) {
    if (count > capacity_) grow(count);
    while (size_ > count) pop_back();
    while (size_ < count) push_back(value);
  }

  template <class Iterator>
  void append(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }

  void insert_at(size_t position, T item) {
    push_back(std::move(item));
    std::rotate(begin() + position, end() - 1, end());
  }

  void erase_at(size_t position) {
    std::rotate(begin() + position, begin() + position + 1, end());
    pop_back();
  }

  bool contains(const T& item) const { return std::find(begin(), end(), item) != end(); }

  bool operator==(const SmallVector& other) const {
    if (size_ != other.size_) return false;
    for (uint32_t i = 0; i < size_; ++i)
      if (!(data_[i] == other.data_[i])) return false;
    return true;
  }

 private:
  /// AddressSanitizer cannot see an overrun that stays within the object.
  size_t checked(size_t i) const {
    assert(i < size_);
    return i;
  }

  T* inline_items() { return reinterpret_cast<T*>(storage_); }

  [[gnu::noinline]] void grow(size_t capacity) {
    T* larger = std::allocator<T>().allocate(capacity);
    const uint32_t count = size_;
    std::uninitialized_move(begin(), end(), larger);
    reset();
    data_ = larger;
    size_ = count;
    capacity_ = static_cast<uint32_t>(capacity);
  }

  void reset() {
    clear();
    if (capacity_ > N) std::allocator<T>().deallocate(data_, capacity_);
    data_ = inline_items();
    capacity_ = N;
  }

  void take(SmallVector& other) {
    if (other.capacity_ > N) {
      data_ = std::exchange(other.data_, other.inline_items());
      size_ = std::exchange(other.size_, 0);
      capacity_ = std::exchange(other.capacity_, N);
    } else {
      for (T& item : other) std::construct_at(data_ + size_++, std::move(item));
      other.clear();
    }
  }

  T* data_ = inline_items();
  uint32_t size_ = 0;
  uint32_t capacity_ = N;
  alignas(T) unsigned char storage_[N * sizeof(T)];
};

}  // namespace fl
