#include "core/error.h"
#include "trial.h"

namespace fl::bench {
namespace {

struct Product {
  int64_t m, n, k;
  bool transpose_a = false, transpose_b = false;
  bool epilogue = false;
  int64_t batch = 1;
  int64_t gap = 0;  ///< Between the rows of an operand.
  bool shares_b = false;
  DType dtype = DType::Float32;
  bool constant = false;  ///< Equal terms round the same way, which is the worst case for a long sum.
  double a_density = 1, b_density = 1;
};

Matrix make_matrix(Trial& trial, const Product& p, int64_t rows, int64_t columns, bool transposed,
                   bool shared, double density) {
  const int64_t pitch = (transposed ? rows : columns) + p.gap, size = pitch * (transposed ? columns : rows);
  const Trial::Formula tenth = [](int64_t) { return 0.1; };
  const int64_t count = (shared ? 1 : p.batch) * size - p.gap;
  const SlotId slot =
      p.constant ? trial.input(p.dtype, count, tenth) : trial.sparse_input(p.dtype, count, density);
  return {slot, shared ? 0 : size, transposed ? 1 : pitch, transposed ? pitch : 1};
}

void set_up(Trial& trial, const Product& p) {
  const Matrix a = make_matrix(trial, p, p.m, p.k, p.transpose_a, false, p.a_density);
  const Matrix b = make_matrix(trial, p, p.k, p.n, p.transpose_b, p.shares_b, p.b_density);
  const Epilogue epilogue{p.epilogue ? trial.input(p.dtype, p.n) : kNoSlot, p.epilogue};
  const SlotId out = trial.output(p.dtype, p.batch * p.m * p.n, [=, &trial](int64_t index) {
    const int64_t matrix = index / p.n / p.m, i = index / p.n % p.m, j = index % p.n;
    const auto at = [&](const Matrix& x, int64_t row, int64_t column) {
      return trial.at(x.slot, matrix * x.batch_stride + row * x.row_stride + column * x.column_stride);
    };
    const double sum = sum_of(p.k, [&](int64_t d) { return at(a, i, d) * at(b, d, j); });
    return p.epilogue ? std::max(sum + trial.at(epilogue.bias, j), 0.0) : sum;
  });
  trial.flops = 2.0 * p.batch * p.m * p.n * p.k;
  trial.tolerance = p.dtype == DType::Float64 ? 1e-13 : 1e-5;
  trial.compile(MatmulStep{p.dtype, p.batch, p.m, p.n, p.k, a, b, out, epilogue, false});
}

Case make_case(const std::string& label, const Product& p) {
  return {text("matmul ", label, " ", p.batch > 1 ? text(p.batch, "*") : "", p.m, "x", p.n, "x", p.k, " ",
               "NT"[p.transpose_a], "NT"[p.transpose_b], p.dtype == DType::Float64 ? " float64" : ""),
          [p](Trial& trial) { set_up(trial, p); }};
}

}  // namespace

void add_matmul_cases(Cases& cases) {
  const auto linear = [&](const char* label, int64_t batch, int64_t inputs, int64_t outputs) {
    cases.timed.push_back(make_case(label, {batch, outputs, inputs, false, true, true}));
    cases.timed.push_back(make_case(label, {batch, inputs, outputs}));
    cases.timed.push_back(make_case(label, {outputs, inputs, batch, true}));
  };
  linear("mlp", 64, 784, 256);
  linear("mlp", 64, 256, 128);
  linear("mlp", 64, 128, 10);
  linear("lenet", 64, 400, 120);
  linear("convnet", 128, 3136, 128);
  linear("square", 1024, 1024, 1024);
  linear("skinny", 1, 2048, 2048);
  linear("skinny", 8, 2048, 2048);
  for (const double density : {0.5, 0.2})
    cases.timed.push_back(
        make_case(text("density ", density),
                  {.m = 1024, .n = 1024, .k = 1024, .transpose_b = true, .a_density = density}));
  cases.timed.push_back(make_case("batched", {64, 64, 64, false, true, false, 128}));
  cases.timed.push_back(make_case("square", {.m = 512, .n = 512, .k = 512, .dtype = DType::Float64}));

  std::minstd_rand random;
  const auto one_of = [&](std::initializer_list<int64_t> values) {
    return values.begin()[random() % values.size()];
  };
  const auto coin = [&] { return random() % 2 == 1; };
  for (int i = 0; i < 300; ++i) {
    const auto size = [&] {
      return one_of({1, 1, 2, 3, 5, 7, 8, 10, 16, 17, 31, 49, 64, 77, 130, 259, 512});
    };
    const Product p{size(),
                    size(),
                    size(),
                    coin(),
                    coin(),
                    coin(),
                    one_of({1, 1, 3}),
                    one_of({0, 0, 5}),
                    coin(),
                    i % 4 ? DType::Float32 : DType::Float64};
    cases.awkward.push_back(make_case("random", p));
  }
  for (int i = 0; i < 60; ++i) {
    const auto size = [&] { return one_of({33, 64, 77, 100, 130, 259, 400}); };
    Product p{size(), size(), i % 10 ? size() : 2500, coin(),
              coin(), coin(), one_of({1, 1, 2}),      one_of({0, 0, 5}),
              coin()};
    (coin() ? p.a_density : p.b_density) = 0.1;
    cases.awkward.push_back(make_case("sparse", p));
  }
  cases.awkward.push_back(
      make_case("sparse", {.m = 70, .n = 90, .k = 30'000, .transpose_a = true, .a_density = 0.1}));
  cases.awkward.push_back(make_case("long", {.m = 1, .n = 1, .k = 10'000'000, .constant = true}));
  cases.awkward.push_back(make_case(
      "long", {.m = 5, .n = 3, .k = 1'000'000, .transpose_a = true, .epilogue = true, .constant = true}));
  cases.awkward.push_back(make_case("long", {.m = 1, .n = 70, .k = 100'000, .constant = true}));
}

}  // namespace fl::bench
