// Joining tensors along an axis, and taking them apart.
#include <numeric>

#include "core/layout.h"
#include "ops/creation.h"
#include "ops/shape.h"

namespace fl::ops {
namespace {

// An empty or expanded tensor may have far more rows than there is memory for views of.
int64_t few_enough(const char* op, int64_t pieces) {
  if (pieces > 1 << 24) fail(ErrorKind::Memory, op, ": can make at most 2^24 tensors, not ", pieces);
  return pieces;
}

}  // namespace

Tensor cat(std::vector<Tensor> tensors, int64_t given_axis) {
  if (tensors.empty()) fail(ErrorKind::Value, "cat: expected at least one tensor");
  DType dtype = DType::Bool;
  for (const Tensor& tensor : tensors) {
    require(tensor.rank() > 0, "cat: a 0-d tensor cannot be joined; use stack");
    dtype = std::max(dtype, tensor.dtype());
  }
  // As in PyTorch, a tensor of shape (0,) joins anything, so that a loop can start from one.
  const Tensor first_given = tensors[0];
  std::erase_if(tensors, [](const Tensor& tensor) { return tensor.shape() == Shape{0}; });
  if (tensors.empty()) return clone(to(first_given, dtype));

  const int axis = wrap_axis("cat", given_axis, tensors[0].rank());
  Shape shape = tensors[0].shape(), starts{0};
  Values pieces;
  for (Tensor& tensor : tensors) {
    require_same_device("cat", {tensors[0], tensor});
    if (tensor.rank() == shape.size()) shape[axis] = tensor.shape()[axis];
    require(tensor.shape() == shape, "cat: shapes ", tensors[0].shape(), " and ", tensor.shape(),
            " differ outside dimension ", axis);
    tensor = to(tensor, dtype);
    starts.push_back(starts.back() + shape[axis]);
    if (shape[axis] > 0) pieces.push_back(tensor.value());
  }
  shape[axis] = starts.back();
  Value joined = pieces.size() == 1
                     ? pieces[0]
                     : record({Op::Concat, {}, dtype, shape, {axis}}, tensors[0].device(), std::move(pieces));
  return track("cat", std::move(joined), tensors, {}, [axis, starts](const Backward& b, size_t input) {
    return slice(b.grad(), {axis, starts[input], starts[input + 1] - starts[input]});
  });
}

Tensor stack(std::vector<Tensor> tensors, int64_t axis) {
  if (tensors.empty()) fail(ErrorKind::Value, "stack: expected at least one tensor");
  const Shape shape = tensors[0].shape();
  wrap_axis("stack", axis, shape.size() + 1);
  for (Tensor& tensor : tensors) {
    require(tensor.shape() == shape, "stack: expected tensors of one shape, got ", shape, " and ",
            tensor.shape());
    tensor = unsqueeze(tensor, axis);
  }
  return cat(std::move(tensors), axis);
}

std::vector<Tensor> split(const Tensor& x, const Shape& sizes, int64_t given_axis) {
  const int axis = existing_axis("split", x, given_axis);
  const int64_t total = x.shape()[axis];
  const bool valid = std::ranges::all_of(sizes, [&](int64_t size) { return size >= 0 && size <= total; });
  require(valid && std::accumulate(sizes.begin(), sizes.end(), int64_t{0}) == total, "split: sizes ", sizes,
          " do not add up to the ", total, " of dimension ", axis);
  std::vector<Tensor> pieces;
  int64_t start = 0;
  for (int64_t size : sizes) {
    pieces.push_back(slice(x, {axis, start, size}));
    start += size;
  }
  return pieces;
}

std::vector<Tensor> split(const Tensor& x, int64_t size, int64_t axis) {
  const int64_t total = x.shape()[existing_axis("split", x, axis)];
  require(size > 0 || (size == 0 && total == 0), "split: the size must be positive, got ", size);
  Shape sizes(few_enough("split", total > 0 ? (total - 1) / size + 1 : 1) - 1, size);
  sizes.push_back(total - sizes.size() * size);
  return split(x, sizes, axis);
}

std::vector<Tensor> chunk(const Tensor& x, int64_t chunks, int64_t axis) {
  require(chunks > 0, "chunk: the number of chunks must be positive, got ", chunks);
  const int64_t total = x.shape()[existing_axis("chunk", x, axis)];
  return total == 0 ? split(x, Shape(few_enough("chunk", chunks), 0), axis)
                    : split(x, (total - 1) / chunks + 1, axis);
}

std::vector<Tensor> unbind(const Tensor& x, int64_t axis) {
  std::vector<Tensor> pieces(few_enough("unbind", x.shape()[existing_axis("unbind", x, axis)]));
  for (size_t i = 0; i < pieces.size(); ++i) pieces[i] = select(x, axis, i);
  return pieces;
}

Tensor roll(const Tensor& x, int64_t shift, int64_t given_axis) {
  const int axis = existing_axis("roll", x, given_axis);
  const int64_t size = x.shape()[axis], wrapped = size > 0 ? (shift % size + size) % size : 0;
  const Tensor source = x.detach();
  const Tensor rolled =
      cat({slice(source, {axis, size - wrapped, wrapped}), slice(source, {axis, 0, size - wrapped})}, axis);
  return track("roll", rolled.value(), {x}, {},
               [=](const Backward& b, size_t) { return roll(b.grad(), -wrapped, axis); });
}

Tensor constant_pad(const Tensor& x, const Shape& pads, Scalar value) {
  require(pads.size() % 2 == 0 && pads.size() <= 2 * x.rank(), "pad: expected up to ", x.rank(),
          " pairs of sizes, got ", pads);
  const auto axis_of = [&](size_t pair) { return static_cast<int>(x.rank() - 1 - pair); };
  Tensor result = clone(x);
  for (size_t pair = 0; pair < pads.size() / 2; ++pair) {
    const int64_t size = x.shape()[axis_of(pair)];
    const int64_t start = -std::clamp(pads[2 * pair], -size - 1, int64_t{0}),
                  kept = size - start + std::clamp(pads[2 * pair + 1], -size - 1, int64_t{0});
    require(kept >= 0, "pad: ", pads, " crops more than all of shape ", x.shape());
    if (kept < size) result = clone(slice(result, {axis_of(pair), start, kept}));
  }
  // With no slices between them, the concatenations run as one.
  for (size_t pair = 0; pair < pads.size() / 2; ++pair) {
    const int64_t front = pads[2 * pair], back = pads[2 * pair + 1];
    const auto border = [&](int64_t width) {
      Shape shape = result.shape();
      shape[axis_of(pair)] = std::max<int64_t>(width, 0);
      return full(shape, value, x.dtype(), x.device());
    };
    if (front > 0 || back > 0) result = cat({border(front), result, border(back)}, axis_of(pair));
  }
  return result;
}

}  // namespace fl::ops
