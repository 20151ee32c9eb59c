//! Results do not depend on which threads made, scanned and read a tensor, or on what others do.

use crate::support::reference::{add_at, f32_sums};
use crate::support::*;

fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().expect("no panic"))
}

/// Runs `work` on this thread or on another.
pub fn on_thread<T: Send>(another: bool, work: impl FnOnce() -> T + Send) -> T {
    if another { on_another_thread(work) } else { work() }
}

/// Each choice of three steps' threads.
pub fn placements() -> impl Iterator<Item = [bool; 3]> {
    (0..8).map(|bits| [1, 2, 4].map(|bit| bits & bit != 0))
}

/// Long enough for two threads to share its one lane.
fn count_a_long_lane(device: &Device) -> f64 {
    values(cumsum(Tensor::<1>::ones([1 << 19], device), 0).slice(s![-1]))[0]
}

#[apply(on_every_backend)]
fn a_tensor_moved_to_another_thread_is_scanned(device: &Device) {
    let x = floats::<1>([1., 2., 3., 4.], device);
    assert_values(on_another_thread(move || cumsum(x, 0)), &[1., 3., 6., 10.]);
}

#[apply(on_every_backend)]
fn a_write_in_place_waits_for_another_threads_read(device: &Device) {
    let readers: [fn(Tensor<1>) -> Tensor<1>; 2] = [|x| cummax(x, 0), Tensor::abs];
    for read in readers {
        let x = floats::<1>([1., 2., 3., 4.], device);
        let held = x.clone();
        let same = on_another_thread(move || read(held));
        assert_values(cumsum(x, 0), &[1., 3., 6., 10.]);
        assert_values(same, &[1., 2., 3., 4.]);
    }
}

#[apply(on_every_backend)]
fn a_scan_runs_while_another_panic_unwinds(device: &Device) {
    struct ScansOnDrop<'a>(&'a Device, &'a mut f64);
    impl Drop for ScansOnDrop<'_> {
        fn drop(&mut self) {
            *self.1 = count_a_long_lane(self.0);
        }
    }
    let mut count = 0.;
    assert_refused(&["dim 7"], || {
        let _guard = ScansOnDrop(device, &mut count);
        cumsum(Tensor::<1>::ones([1], device), 7)
    });
    assert_eq!(count, f64::from(1 << 19));
}

#[apply(on_every_backend)]
fn eight_threads_each_get_their_own_answer(device: &Device) {
    let shared = Random::new(26).signed([2, 4500, 1]);
    let tensor = shared.floats(device);
    let work = |thread: usize| {
        let mut random = Random::new(thread as u64);
        let options = &Options::along(1).each_way()[thread % 4];
        for round in 0..6 {
            // One round is large enough for the kernel's own threads to share a lane.
            let own = random.signed(if round == 0 { [1, 270_000, 1] } else { [2, 4500, 1] });
            assert_values(
                cumsum(own.floats(device), options.scan(device)),
                &f32_sums(&own, options),
            );
            assert_values(
                cumsum(tensor.clone(), options.scan(device)),
                &f32_sums(&shared, options),
            );
            let (table, rows, added) = (
                random.integers([5], 0..9),
                random.integers([300], 0..5),
                random.integers([300], 0..9),
            );
            let sums = index_add(
                table.floats(device),
                0,
                rows.on(device, DType::I32),
                added.floats(device),
            );
            assert_values(sums, &add_at(&table, 0, &rows, &added).values);
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|thread| _ = scope.spawn(move || work(thread))));
}

#[apply(on_every_backend)]
fn any_threads_may_run_forward_and_backward(device: &Device) {
    let device = &device.clone().autodiff();
    for threads in placements() {
        let x = floats::<1>([2., 4., 1., 3.], device).require_grad();
        let loss = on_thread(threads[0], || {
            (cumsum(x.clone(), 0) * floats([1., 2., 3., 4.], device)).sum()
        });
        let gradient = on_thread(threads[1], || x.grad(&loss.backward()).expect("a gradient"));
        on_thread(threads[2], || assert_values(gradient, &[10., 9., 7., 4.]));
    }
}
