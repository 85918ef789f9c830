#pragma once

namespace fl {

/// A place in a circular list that needs no memory of its own. One link serves as the list's head.
class RingLink {
 public:
  RingLink() = default;
  RingLink(const RingLink&) = delete;
  ~RingLink() { leave_ring(); }

  bool is_in_ring() const { return next_ != this; }
  RingLink* next_in_ring() const { return next_; }

  /// Becomes the last of the ring that `head` starts. It must not be in one.
  void join_ring(RingLink& head) {
    previous_ = head.previous_;
    next_ = &head;
    previous_->next_ = head.previous_ = this;
  }

  void leave_ring() {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  RingLink* previous_ = this;
  RingLink* next_ = this;
};

}  // namespace fl
