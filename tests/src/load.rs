//! Many threads on one device.

use crate::support::reference::{add_at, f32_sums};
use crate::support::*;

on_every_backend! {
    fn eight_threads_each_get_their_own_answer(device) {
        let shared = Random::new(26).signed([2, 4500, 1]);
        let tensor = shared.floats(device);
        let work = |thread: usize| {
            let mut random = Random::new(thread as u64);
            let options = &Options::along(1).each_way()[thread % 4];
            for round in 0..6 {
                // One round is large enough for the kernel's own threads to share a lane.
                let own = random.signed(if round == 0 { [1, 270_000, 1] } else { [2, 4500, 1] });
                assert_values(cumsum(own.floats(device), options.scan(device)), &f32_sums(&own, options));
                assert_values(cumsum(tensor.clone(), options.scan(device)), &f32_sums(&shared, options));
                let (table, rows, added) = (random.integers([5], 0..9), random.integers([300], 0..5), random.integers([300], 0..9));
                let sums = index_add(table.floats(device), 0, rows.on(device, DType::I32), added.floats(device));
                assert_values(sums, &add_at(&table, 0, &rows, &added).values);
            }
        };
        std::thread::scope(|scope| (0..8).for_each(|thread| _ = scope.spawn(move || work(thread))));
    }
}
