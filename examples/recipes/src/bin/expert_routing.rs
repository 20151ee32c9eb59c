//! Routing tokens to experts that each have room for only so many, with no read-back.

use burn::prelude::*;
use burn_scan::{Reduce, Scan, cumsum, gather, index_reduce, index_select};

/// Each expert takes the first `capacity` tokens that choose it.
struct Routing {
    /// Each token's slot among all experts' slots. Those that are dropped share one after the last.
    slots: Tensor<1, Int>,
    experts: usize,
    capacity: usize,
}

impl Routing {
    /// `choices` has each token's expert.
    fn new(choices: Tensor<1, Int>, experts: usize, capacity: usize) -> Self {
        let choices = choices.unsqueeze_dim::<2>(1);
        let all = Tensor::arange(0..experts as i64, &choices.device()).unsqueeze();
        let earlier = cumsum(choices.clone().equal(all).int(), Scan::along(0).exclusive(true));
        let places = gather(earlier, 1, choices.clone());
        let dropped = places.clone().greater_equal_elem(capacity as i64);
        let slots =
            (choices * capacity as i64 + places).mask_fill(dropped, (experts * capacity) as i64);
        Self { slots: slots.squeeze_dim(1), experts, capacity }
    }

    /// `[tokens, width]` to `[experts, capacity, width]`, with zeros in the slots that stay empty.
    fn dispatch(&self, tokens: Tensor<2>) -> Tensor<3> {
        let (slots, width) = (self.experts * self.capacity, tokens.dims()[1]);
        let empty = Tensor::zeros([slots + 1, width], (&tokens.device(), tokens.dtype()));
        let filled = index_reduce(empty, 0, self.slots.clone(), tokens, Reduce::Last);
        filled.narrow(0, 0, slots).reshape([self.experts, self.capacity, width])
    }

    /// The experts' outputs back in the tokens' order, with zeros for the dropped ones.
    fn combine(&self, outputs: Tensor<3>) -> Tensor<2> {
        let outputs = outputs.flatten::<2>(0, 1);
        let zeros = outputs.clone().narrow(0, 0, 1).zeros_like();
        index_select(Tensor::cat(vec![outputs, zeros], 0), 0, self.slots.clone())
    }
}

fn main() {
    let device = Device::flex();
    let routing = Routing::new(Tensor::from_ints([1, 0, 1, 1, 0], &device), 2, 2);
    let inputs = routing.dispatch(Tensor::from_floats([[1.], [2.], [3.], [4.], [5.]], &device));
    println!("{inputs}");
    println!("{}", routing.combine(inputs * Tensor::from_floats([[[10.]], [[100.]]], &device)));
}

#[test]
fn matches_a_queue_for_each_expert() {
    let (device, experts, capacity) = (Device::flex().autodiff(), 4, 5);
    // Expert 0 overflows, and expert 3 gets no token.
    let choices: [usize; 20] = std::array::from_fn(|token| [0, 1, 0, 2, 0][token % 5]);
    let (mut queues, mut gains) = (vec![Vec::new(); experts], Vec::new());
    for (token, expert) in choices.into_iter().enumerate() {
        let has_room = queues[expert].len() < capacity;
        queues[expert].extend(has_room.then_some(token as f32 + 1.));
        gains.push(if has_room { expert as f32 + 2. } else { 0. });
    }
    queues.iter_mut().for_each(|queue| queue.resize(capacity, 0.));

    let floats = |data: TensorData| Vec::from_iter(data.iter::<f32>());
    let tokens = Tensor::arange(1..21, &device).float().unsqueeze_dim::<2>(1).require_grad();
    let routing = Routing::new(
        Tensor::from_ints(choices.map(|expert| expert as i32), &device),
        experts,
        capacity,
    );
    let inputs = routing.dispatch(tokens.clone());
    assert_eq!(floats(inputs.to_data()), queues.concat());
    // Each expert multiplies by a gain of its own.
    let outputs =
        routing.combine(inputs * Tensor::arange(2..6, &device).float().reshape([experts, 1, 1]));
    assert_eq!(floats((outputs.clone() / tokens.clone()).into_data()), gains);
    assert_eq!(
        floats(tokens.grad(&outputs.sum().backward()).expect("a gradient").into_data()),
        gains
    );
}
