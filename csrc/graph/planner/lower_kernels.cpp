// Gives each operation that is not a map the layouts that its step takes.
#include "core/layout.h"
#include "graph/planner/plan_builder.h"
#include "graph/routines.h"
#include "graph/routines/resample.h"

namespace fl::planner {
namespace {

SlotId row_major(PlanBuilder& builder, VertexId id) {
  return builder.dense(id, row_major_order(builder.graph[id].shape.size())).slot;
}

SlotId new_row_major(PlanBuilder& builder, VertexId id) {
  return builder.allocate(id, row_major_order(builder.graph[id].shape.size())).slot;
}

SlotId new_channels_last(PlanBuilder& builder, VertexId id) {
  return builder.allocate(id, channels_last_order(builder.graph[id].shape.size())).slot;
}

Epilogue epilogue_of(PlanBuilder& builder, const Vertex& vertex, const Axes& addend_order = {}) {
  Epilogue epilogue{.relu = vertex.terms.relu, .ceiling = vertex.terms.ceiling};
  size_t next = 2;
  if (vertex.terms.scale) epilogue.scale = row_major(builder, vertex.inputs[next++]);
  if (vertex.terms.bias) epilogue.bias = row_major(builder, vertex.inputs[next++]);
  if (vertex.terms.addend) epilogue.addend = builder.dense(vertex.inputs[next], addend_order).slot;
  return epilogue;
}

std::optional<Matrix> as_matrix(const Location& location) {
  const size_t rank = location.shape.size();
  const int64_t rows = location.shape[rank - 2], columns = location.shape[rank - 1];
  const int64_t row_stride = location.strides[rank - 2], column_stride = location.strides[rank - 1];
  const int64_t batch_stride = rank == 3 && location.shape[0] > 1 ? location.strides[0] : 0;
  if ((columns == 1 || column_stride == 1) && (rows == 1 || row_stride >= columns))
    return Matrix{location.slot, batch_stride, rows == 1 ? columns : row_stride, 1};
  if ((rows == 1 || row_stride == 1) && column_stride >= rows)
    return Matrix{location.slot, batch_stride, 1, column_stride};
  return std::nullopt;
}

Matrix matrix_of(PlanBuilder& builder, VertexId id, bool transposed) {
  std::optional<Matrix> matrix = as_matrix(builder.locations[id]);
  if (!matrix) matrix = as_matrix(builder.dense(id, row_major_order(builder.graph[id].shape.size())));
  if (transposed) std::swap(matrix->row_stride, matrix->column_stride);
  return *matrix;
}

Step matmul_step(PlanBuilder& builder, VertexId id) {
  const Vertex& vertex = builder.graph[id];
  const auto attributes = vertex.attributes_as<MatmulAttributes>();
  const size_t rank = vertex.shape.size();
  return MatmulStep{.dtype = vertex.dtype,
                    .batch = rank == 3 ? vertex.shape[0] : 1,
                    .m = vertex.shape[rank - 2],
                    .n = vertex.shape[rank - 1],
                    .k = builder.graph[vertex.inputs[0]].shape[rank - 1 - attributes.transpose_a],
                    .a = matrix_of(builder, vertex.inputs[0], attributes.transpose_a),
                    .b = matrix_of(builder, vertex.inputs[1], attributes.transpose_b),
                    .out = new_row_major(builder, id),
                    .epilogue = epilogue_of(builder, vertex),
                    .allow_tf32 = attributes.allow_tf32 != 0};
}

bool is_image_kernel(const Vertex& vertex) {
  return vertex.op == Op::Conv || vertex.op == Op::Pool ||
         (vertex.op == Op::Routine && vertex.variant_as<Routine>() == Routine::Resample);
}

// Whether one comes after the vertex, however distantly.
bool leads_to_image_kernel(const Graph& graph, VertexId id) {
  std::vector<bool> follows(graph.size());
  follows[id] = true;
  for (; id < graph.size(); ++id) {
    if (!follows[id]) continue;
    for (VertexId user : graph[id].users) {
      if (is_image_kernel(graph[user])) return true;
      follows[user] = true;
    }
  }
  return false;
}

// Within a net images stay channels-last, but a lone layer may be too light to repay a transposition.
bool stays_row_major(const PlanBuilder& builder, VertexId id, const ConvStep& step) {
  const Vertex& vertex = builder.graph[id];
  if (!builder.traits.prefers_row_major) return false;
  VertexIds images{vertex.inputs[0]};
  if (step.pass == ConvPass::WeightGrad) images.push_back(vertex.inputs[1]);
  if (vertex.terms.addend) images.push_back(vertex.inputs.back());
  int64_t transposed = 0;
  for (VertexId image : images) {
    if (!builder.find_dense(image, row_major_order(vertex.shape.size()))) return false;
    if (!builder.find_dense(image, channels_last_order(vertex.shape.size())))
      transposed += builder.graph[image].size();
  }
  return !leads_to_image_kernel(builder.graph, id) && builder.traits.prefers_row_major(step, transposed);
}

Step conv_step(PlanBuilder& builder, VertexId id) {
  const Vertex& vertex = builder.graph[id];
  const auto attributes = vertex.attributes_as<ConvAttributes>();
  ConvStep step{.pass = vertex.variant_as<ConvPass>(),
                .dtype = vertex.dtype,
                .geometry = attributes.geometry,
                .allow_tf32 = attributes.allow_tf32 != 0,
                .fixed_filter = attributes.fixed_filter != 0};
  if (step.pass != ConvPass::Forward)
    step.y_density = expected_density(builder.graph, vertex.inputs[step.pass == ConvPass::WeightGrad]);
  step.row_major = stays_row_major(builder, id, step);
  const Axes filter = channels_last_order(vertex.shape.size());
  const Axes image = step.row_major ? row_major_order(vertex.shape.size()) : filter;
  const bool makes_filter = step.pass == ConvPass::WeightGrad,
             is_transposed = step.pass == ConvPass::InputGrad;
  (is_transposed ? step.y : step.x) = builder.dense(vertex.inputs[0], image).slot;
  (makes_filter ? step.y : step.w) = builder.dense(vertex.inputs[1], makes_filter ? image : filter).slot;
  (makes_filter    ? step.w
   : is_transposed ? step.x
                   : step.y) = builder.allocate(id, makes_filter ? filter : image).slot;
  step.epilogue = epilogue_of(builder, vertex, image);
  return step;
}

// What matters about a pooling or resampling for the choice of its layout.
struct Lines {
  DType dtype;
  int64_t channels, width, window;
  int64_t lines_under_window;
  bool is_heavy;  // It much enlarges the image, or tracks winners.
};

// A kernel that treats channels alike can take each plane of a row-major image as an image of one channel.
// That beats transposing where the back end can put a plane in each lane. Otherwise it takes few channels, or
// long lines and light work. A convolution will want the channels last anyway.
bool suits_planes(const PlanBuilder& builder, const Lines& lines) {
  constexpr int64_t kFewChannels = 8, kLongLine = 24, kWidestWindow = 32, kLargestStacked = 4096;
  const bool stacks = builder.traits.prefers_row_major && lines.dtype == DType::Float32 &&
                      std::max(lines.window, lines.lines_under_window) <= kLargestStacked;
  const bool runs_along_lines =
      lines.window <= kWidestWindow &&
      (lines.channels < kFewChannels || (lines.width >= kLongLine && !lines.is_heavy));
  return lines.channels > 1 && (stacks || runs_along_lines) &&
         std::ranges::none_of(builder.graph.vertices, [](const Vertex& v) { return v.op == Op::Conv; });
}

Step pool_step(PlanBuilder& builder, const Task& task) {
  const Graph& graph = builder.graph;
  const Vertex& first = graph[task.outputs[0]];
  const PoolPass pass = first.op == Op::PoolWinners ? PoolPass::Max : first.variant_as<PoolPass>();
  PoolStep step{pass,         graph[first.inputs[0]].dtype,
                DType::UInt8, first.attributes_as<PoolGeometry>(),
                kNoSlot,      kNoSlot,
                kNoSlot};
  const bool forward = pass == PoolPass::Max || pass == PoolPass::Average;
  const Location& leader = builder.locations[first.inputs.back()];
  Axes order = row_major_order(leader.shape.size());
  PoolGeometry& g = step.geometry;
  const bool has_winners = pass == PoolPass::MaxGrad || graph[task.outputs.back()].op == Op::PoolWinners ||
                           first.op == Op::PoolWinners;
  const bool is_heavy = has_winners || first.size() >= 2 * element_count(leader.shape);
  const auto& [depth, height, width] = g.axes;
  const int64_t lines = depth.input > 1 ? depth.kernel * height.input : height.kernel;
  if (is_dense(leader.shape, leader.strides, order) &&
      suits_planes(builder, {step.dtype, g.channels, width.input, width.kernel, lines, is_heavy}))
    g.batch *= std::exchange(g.channels, 1);
  else
    order = channels_last_order(order.size());

  (forward ? step.x : step.y) = builder.dense(first.inputs[0], order).slot;
  if (pass == PoolPass::MaxGrad) {
    step.winners = builder.dense(first.inputs[1], order).slot;
    step.winner_dtype = graph[first.inputs[1]].dtype;
  }
  for (VertexId id : task.outputs) {
    const bool is_winners = graph[id].op == Op::PoolWinners;
    (is_winners ? step.winners : forward ? step.y : step.x) = builder.allocate(id, order).slot;
    if (is_winners) step.winner_dtype = graph[id].dtype;
  }
  return step;
}

Step cross_entropy_step(PlanBuilder& builder, VertexId id) {
  const Vertex& vertex = builder.graph[id];
  const Shape& shape = builder.graph[vertex.inputs[0]].shape;
  return CrossEntropyStep{
      .dtype = vertex.dtype,
      .rows = shape[0],
      .classes = shape[1],
      .logits = row_major(builder, vertex.inputs[0]),
      .labels = row_major(builder, vertex.inputs[1]),
      .out = new_row_major(builder, id),
      .loss_grad = vertex.inputs.size() > 2 ? row_major(builder, vertex.inputs[2]) : kNoSlot};
}

Step generate_step(PlanBuilder& builder, VertexId id) {
  const Vertex& vertex = builder.graph[id];
  const auto sequence = vertex.variant_as<Sequence>();
  const auto argument = [&](int i, bool used) { return used ? vertex.first_argument + i : -1; };
  return GenerateStep{.sequence = sequence,
                      .dtype = vertex.dtype,
                      .count = vertex.size(),
                      .out = new_row_major(builder, id),
                      .seed = argument(0, sequence != Sequence::Count),
                      .counter = argument(1, sequence != Sequence::Count),
                      .probability = argument(2, sequence == Sequence::Bernoulli)};
}

// Resampling takes (batch, spatial..., channels). Returns the order of its planes, if it can run on those.
std::optional<Axes> resample_by_planes(const PlanBuilder& builder, const Location& image, RoutineStep& step) {
  auto sizes = step.attributes_as<ResampleAttributes>();
  const Axes order = inverse_permutation(channels_last_order(image.shape.size()));
  if (!is_dense(image.shape, image.strides, order) ||
      !suits_planes(builder, {step.dtype, sizes.channels, sizes.input[2], 1, 1,
                              2 * sizes.output[2] >= 3 * sizes.input[2]}))
    return {};
  sizes.batch *= std::exchange(sizes.channels, 1);
  step.attributes = pack(sizes);
  return order;
}

Step routine_step(PlanBuilder& builder, const Task& task) {
  const Graph& graph = builder.graph;
  const Vertex& vertex = graph[task.outputs[0]];
  const auto header = vertex.attributes_as<RoutineHeader>();
  const int64_t* given = vertex.attributes.begin() + offsetof(RoutineHeader, given) / sizeof(int64_t);
  RoutineStep step{.routine = vertex.variant_as<Routine>(),
                   .dtype = graph[vertex.inputs[0]].dtype,
                   .attributes = Shape(given + (header.inputs + 63) / 64, vertex.attributes.end()),
                   .results = std::vector(header.results, kNoSlot),
                   .first_argument = vertex.first_argument};
  const Location& leader = builder.locations[vertex.inputs[0]];
  const std::optional<Axes> planes =
      step.routine == Routine::Resample ? resample_by_planes(builder, leader, step) : std::nullopt;
  step.inputs.push_back(planes ? leader.slot : row_major(builder, vertex.inputs[0]));
  for (int i = 1, next = 1; i < header.inputs; ++i)
    step.inputs.push_back(given[i / 64] >> i % 64 & 1 ? row_major(builder, vertex.inputs[next++]) : kNoSlot);
  for (VertexId id : task.outputs)
    step.results[graph[id].attributes_as<RoutineHeader>().result] =
        planes ? builder.allocate(id, *planes).slot : new_row_major(builder, id);
  if (step.results[0] == kNoSlot) {
    const Vertex& first = graph[vertex.inputs.back()];
    step.results[0] = builder.add_slot({Slot::Kind::Arena, first.bytes()});
  }
  return step;
}

// Starts the task's result off as its first input: in that input's own slot if it can, and otherwise as a
// copy.
const Location& start_from_base(PlanBuilder& builder, const Task& task) {
  const Location& base = builder.locations[builder.graph[task.outputs[0]].inputs[0]];
  return builder.locations[task.outputs[0]] = task.consumes_base ? base : builder.copy_to_new(base);
}

Step index_step(PlanBuilder& builder, const Task& task) {
  const VertexId id = task.outputs[0];
  const Vertex& vertex = builder.graph[id];
  const Location& index = builder.locations[vertex.inputs[1]];
  if (vertex.variant_as<IndexStep::Kind>() == IndexStep::Kind::Gather)
    return make_index_step(vertex, builder.locations[vertex.inputs[0]], index,
                           builder.allocate(id, row_major_order(vertex.shape.size())));
  return make_index_step(vertex, start_from_base(builder, task), index, builder.locations[vertex.inputs[2]]);
}

void lower_slice_update(PlanBuilder& builder, const Task& task) {
  const Vertex& vertex = builder.graph[task.outputs[0]];
  const Location& update = builder.locations[vertex.inputs[1]];
  const Location target = updated_part(builder, start_from_base(builder, task), vertex);
  if (vertex.variant_as<SliceWrite>() == SliceWrite::Replace) return builder.copy({{update, target}});
  const DType dtype = vertex.dtype;
  const Program adding{
      {{Opcode::Load, dtype, {}, 0}, {Opcode::Load, dtype, {}, 1}, {Opcode::Add, dtype, {0, 1}}}, {{2}}};
  builder.plan.steps.push_back(make_map(adding, {target, update}, target));
}

void pair_pieces(PlanBuilder& builder, const Vertex& concat, const Location& whole,
                 std::vector<std::pair<Location, Location>>& pairs) {
  const int axis = static_cast<int>(concat.attributes[0]);
  int64_t offset = 0;
  for (VertexId input : concat.inputs) {
    const Vertex& piece = builder.graph[input];
    const Location target = builder.part(whole, axis, piece.shape[axis], 1, offset, -1);
    if (piece.stored)
      pairs.emplace_back(builder.locations[input], target);
    else
      pair_pieces(builder, piece, target, pairs);
    offset += piece.shape[axis];
  }
}

void lower_concat(PlanBuilder& builder, VertexId id) {
  const bool any_channels_last = std::ranges::any_of(builder.graph[id].leaves, [&](VertexId piece) {
    return is_channels_last(builder.locations[piece].shape, builder.locations[piece].strides);
  });
  (any_channels_last ? new_channels_last : new_row_major)(builder, id);
  std::vector<std::pair<Location, Location>> pairs;
  pair_pieces(builder, builder.graph[id], builder.locations[id], pairs);
  builder.join(pairs);
}

}  // namespace

IndexStep make_index_step(const Vertex& vertex, const Location& table, const Location& index,
                          const Location& items) {
  const int axis = static_cast<int>(vertex.attributes[0]);
  const size_t rank = vertex.shape.size();
  Access table_access = table.access(rank);
  const int64_t axis_stride = table_access.strides[axis];
  table_access.strides[axis] = vertex.attributes.size() > 1 ? -axis_stride : 0;
  return {.kind = vertex.variant_as<IndexStep::Kind>(),
          .dtype = vertex.dtype,
          .extents = items.shape,
          .axis = axis,
          .axis_size = table.shape[axis],
          .axis_stride = axis_stride,
          .table = table_access,
          .index = index.access(rank),
          .items = {items.slot, items.strides},
          .guarded = vertex.guarded};
}

void lower_view(PlanBuilder& builder, VertexId id) {
  const Vertex& vertex = builder.graph[id];
  Location view = builder.locations[vertex.inputs[0]];
  if (vertex.op == Op::Slice) {
    const auto [axis, step] = vertex.attributes_as<SliceAttributes>();
    view = builder.part(view, axis, vertex.shape[axis], step, 0, vertex.first_argument);
  } else if (vertex.op == Op::Permute) {
    view.strides = permuted(view.strides, vertex.attributes);
  } else if (std::optional<Strides> strides = reshaped_strides(view.shape, view.strides, vertex.shape)) {
    view.strides = *strides;
  } else {
    view.slot = row_major(builder, vertex.inputs[0]);
    view.strides = row_major_strides(vertex.shape);
  }
  view.shape = vertex.shape;
  builder.locations[id] = view;
}

void lower_kernel(PlanBuilder& builder, const Task& task) {
  const VertexId id = task.outputs[0];
  const auto add = [&](Step step) { builder.plan.steps.push_back(std::move(step)); };
  switch (builder.graph[id].op) {
    case Op::SliceUpdate: return lower_slice_update(builder, task);
    case Op::Concat: return lower_concat(builder, id);
    case Op::Index: return add(index_step(builder, task));
    case Op::Matmul: return add(matmul_step(builder, id));
    case Op::Conv: return add(conv_step(builder, id));
    case Op::Pool:
    case Op::PoolWinners: return add(pool_step(builder, task));
    case Op::CrossEntropy: return add(cross_entropy_step(builder, id));
    case Op::Generate: return add(generate_step(builder, id));
    case Op::Routine: return add(routine_step(builder, task));
    default: fail(ErrorKind::Runtime, "internal error: no step for operation ", int(builder.graph[id].op));
  }
}

}  // namespace fl::planner
