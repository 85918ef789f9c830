#include "graph/checks.h"

namespace fl {

Error check_error(CheckKind kind, int64_t value, int64_t bound) {
  const auto bad_index = [&](const char* op) {
    return Error(ErrorKind::Index,
                 text(op, ": index ", value, " is out of range for a dimension of size ", bound));
  };
  const auto bad_label = [&](const char* op) {
    return Error(ErrorKind::Index, text(op, ": label ", value, " is out of range for ", bound, " classes"));
  };
  switch (kind) {
    case CheckKind::Indexing: return bad_index("indexing");
    case CheckKind::IndexSelect: return bad_index("index_select");
    case CheckKind::Gather: return bad_index("gather");
    case CheckKind::Scatter: return bad_index("scatter");
    case CheckKind::Embedding: return bad_index("embedding");
    case CheckKind::Unpool: return bad_index("max_unpool");
    case CheckKind::OneHot: return bad_index("one_hot");
    case CheckKind::Label: return bad_label("cross_entropy");
    case CheckKind::LikelihoodLabel: return bad_label("nll_loss");
    case CheckKind::MarginLabel: return bad_label("multi_margin_loss");
    case CheckKind::MetricLabel: return bad_label("metric");
    case CheckKind::Division: return Error(ErrorKind::ZeroDivision, "integer division or remainder by zero");
    case CheckKind::UnitInterval:
      return Error(ErrorKind::Value,
                   "binary_cross_entropy: an input or target lies outside [0, 1]; for logits, use "
                   "binary_cross_entropy_with_logits");
    case CheckKind::Variance: return Error(ErrorKind::Value, "gaussian_nll_loss: a variance is negative");
    case CheckKind::Probability:
      return Error(ErrorKind::Runtime, "bernoulli: a probability lies outside [0, 1]");
    case CheckKind::Weights:
      return Error(ErrorKind::Runtime,
                   "multinomial: weights must be finite and not negative, with enough of them above zero");
  }
  __builtin_unreachable();
}

}  // namespace fl
