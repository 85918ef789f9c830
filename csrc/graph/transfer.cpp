#include "graph/transfer.h"

#include "core/layout.h"
#include "graph/evaluate.h"
#include "graph/primitives.h"
#include "graph/runtime.h"

namespace fl {
namespace {

Value download(const Value& source) {
  if (source->device.is_cpu()) return source;
  Value result = allocate_value(source->dtype, source->shape, kCpu);
  const Ref<Buffer> pinned = source->buffer;
  result->strides = source->strides;
  if (const int64_t bytes = source->bytes())
    wait_for(source->device, [&](Backend& backend) {
      backend.download(result->buffer->address(), pinned->address(), bytes);
    });
  return result;
}

std::optional<HostView> peek_through(const Node& node, int depth) {
  if (node.is_stored()) return HostView{node.buffer->address(), node.strides};
  std::optional<HostView> view = is_view(node.op) && !node.running && depth > 0
                                     ? peek_through(*node.inputs[0], depth - 1)
                                     : std::nullopt;
  if (!view) return view;
  if (node.op == Op::Slice) {
    const auto [axis, step] = node.attributes_as<SliceAttributes>();
    view->data += node.arguments[0].integer * view->strides[axis] * size_of(node.dtype);
    view->strides[axis] *= step;
  } else if (node.op == Op::Permute) {
    view->strides = permuted(view->strides, node.attributes);
  } else if (std::optional<Strides> strides =
                 reshaped_strides(node.inputs[0]->shape, view->strides, node.shape)) {
    view->strides = *strides;
  } else {
    return std::nullopt;
  }
  return view;
}

}  // namespace

std::optional<HostView> peek(const Value& value) {
  constexpr int kMaxViews = 8;
  return value->device.is_cpu() ? peek_through(*value, kMaxViews) : std::nullopt;
}

Value upload(const void* data, DType dtype, const Shape& shape, Device device) {
  Value result = allocate_value(dtype, shape, device);
  if (const int64_t bytes = result->bytes())
    backend_of(device).upload(result->buffer->address(), static_cast<const std::byte*>(data), bytes);
  return result;
}

Value stored_row_major(const Value& value) {
  evaluate(value);
  if (is_dense(value->shape, value->strides, row_major_order(value->shape.size()))) return value;
  const Value copy = row_major_copy(value);
  evaluate(copy);
  return copy;
}

Value to_host(const Value& value) { return download(stored_row_major(value)); }

Value to_device(const Value& value, Device device) {
  if (value->device == device) return value;
  // A constant is cheaper to make again than to move.
  if (value->is(Opcode::Argument)) return record(*value, device, {}, value->arguments);
  evaluate(value);
  const Value source = download(value);
  if (device.is_cpu()) return source;
  const Ref<Buffer> pinned = source->buffer;
  const Strides strides = source->strides;
  Value result = upload(pinned->address(), source->dtype, source->shape, device);
  result->strides = strides;
  return result;
}

}  // namespace fl
