// Gathers and scatters along any axis, in terms of the row forms that the graph has.
#include <einloom/layers.h>

#include <algorithm>

#include "base/dtype.h"
#include "ops/primitives.h"

namespace einloom {
namespace {

using Reduction = ScatterOptions::Reduction;

using ir::Combine;

void check_indices(const Call& call, const Tensor& indices) {
  call.check(indices);
  if (indices.dtype() != DType::i32)
    call.fail("indices must be integers, not {}", to_text(indices));
}

/// Sorts the axes of a gather or scatter into the three of its row form: those along which the
/// indices vary, the indexed one, and those along which whole rows move.
class RowForm {
 public:
  /// With `in_place`, the indices repeat along the leading axes, so that a cache need not move.
  RowForm(const Call& call, const Tensor& x, const Tensor& indices, WholeNumber given_axis,
          IndexOptions options, bool in_place = false) {
    check_indices(call, indices);
    const int axis = call.axis(x, given_axis);
    picked_shape_ = x.shape();
    bool fits = indices.rank() == x.rank();
    std::vector<int> row_axes;
    Shape index_shape = indices.shape();
    for (int i = 0; fits && i < x.rank(); ++i) {
      const std::int64_t size = x.shape()[i];
      if (i == axis) {
        picked_shape_[i] = indices.shape()[i];
      } else if (indices.shape()[i] == 1 && !(in_place && i < axis)) {
        row_axes.push_back(i);
        width_ *= size;
      } else {
        fits = indices.shape()[i] == size || indices.shape()[i] == 1;
        index_shape[i] = size;
        order_.push_back(i);
        batch_ *= size;
      }
    }
    if (!fits) {
      call.fail("the indices {} must have the rank of {}, and its size or 1 on every axis but {}",
                to_text(indices), to_text(x), axis);
    }
    order_.push_back(axis);
    order_.insert(order_.end(), row_axes.begin(), row_axes.end());
    axis_ = axis;
    const Tensor checked = checked_indices(indices, x.shape()[axis], options);
    indices_ = reshape(permute(in_place ? expand(checked, index_shape) : checked, order_),
                       {batch_, indices.shape()[axis]});
  }

  const Tensor& indices() const { return indices_; }
  /// The shape of what is gathered, and of the updates.
  const Shape& picked_shape() const { return picked_shape_; }

  Tensor to_rows(Tensor x) const {
    return reshape(permute(x, order_), {batch_, x.shape()[axis_], width_});
  }

  Tensor from_rows(Tensor rows) const {
    Shape shape;
    for (int axis : order_) shape.push_back(axis == axis_ ? rows.shape()[1] : picked_shape_[axis]);
    return permute(reshape(rows, shape), inverse_permutation(order_));
  }

 private:
  int axis_ = 0;
  std::vector<int> order_;
  std::int64_t batch_ = 1;
  std::int64_t width_ = 1;
  Shape picked_shape_;
  Tensor indices_;
};

Tensor update_rows(const Call& call, const RowForm& form, const Operand& updates, DType dtype) {
  if (updates.number) {
    return form.to_rows(literal(call.builder(), *updates.number, {dtype, form.picked_shape()}));
  }
  call.check(updates.tensor);
  return form.to_rows(expand(updates.tensor.as(dtype), form.picked_shape()));
}

Combine combine_for(Reduction reduction) {
  switch (reduction) {
    case Reduction::prod: return Combine::product;
    case Reduction::min: return Combine::min;
    case Reduction::max: return Combine::max;
    case Reduction::sum:
    case Reduction::mean: break;
  }
  return Combine::sum;
}

}  // namespace

Tensor gather(Tensor x, Tensor indices, WholeNumber axis, IndexOptions options, Here here) {
  const Call call(x, "gather", here, indices, axis);
  const RowForm form(call, x, indices, axis, options);
  return form.from_rows(gather_rows(form.to_rows(x), form.indices()));
}

Tensor take(Tensor x, Tensor indices, WholeNumber axis, IndexOptions options, Here here) {
  const Call call(x, "take", here, indices, axis);
  check_indices(call, indices);
  axis = call.axis(x, axis);
  Shape lone(x.rank(), 1);
  lone[axis] = type_of(indices).elements();
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return reshape(gather(x, reshape(indices, lone), axis, options), shape);
}

Tensor embedding(Tensor tokens, Tensor table, IndexOptions options, Here here) {
  const Call call(table, "embedding", here, tokens);
  if (table.rank() != 2) call.fail("the table must be [vocabulary width], not {}", to_text(table));
  return take(table, tokens, 0, options);
}

Tensor scatter(Tensor x, Tensor indices, Operand updates, WholeNumber axis, IndexOptions options,
               Here here) {
  const Call call(x, "scatter", here, indices, updates, axis);
  const RowForm form(call, x, indices, axis, options, /*in_place=*/true);
  Tensor rows = update_rows(call, form, updates, x.dtype());
  return form.from_rows(scatter_rows(form.to_rows(x), form.indices(), rows, Combine::replace));
}

Tensor scatter_reduce(Tensor x, Tensor indices, Operand updates, WholeNumber axis,
                      ScatterOptions options, Here here) {
  const Call call(x, "scatter_reduce", here, indices, updates, axis, options.reduction,
                  options.include_old);
  const RowForm form(call, x, indices, axis, {options.ignore_out_of_range});
  const bool is_mean = options.reduction == Reduction::mean;
  const DType dtype = is_mean ? float_type(x.dtype()) : x.dtype();
  const Combine combine = combine_for(options.reduction);

  Tensor rows = update_rows(call, form, updates, compute_type(dtype));
  Tensor result = form.to_rows(x.as(rows.dtype()));
  if (!options.include_old) {
    Tensor neutral = full_like(rows, ir::identity_of(combine, rows.dtype()));
    result = scatter_rows(result, form.indices(), neutral, Combine::replace);
  }
  result = scatter_rows(result, form.indices(), rows, combine);
  if (is_mean) {
    const auto per_row = [](const Tensor& like, double value) {
      return literal(like, value, {DType::f32, {like.shape()[0], like.shape()[1], 1}});
    };
    Tensor counts = scatter_rows(per_row(result, options.include_old ? 1 : 0), form.indices(),
                                 per_row(rows, 1), Combine::sum);
    result = result / maximum(counts, 1);
  }
  return form.from_rows(result).as(dtype);
}

}  // namespace einloom
