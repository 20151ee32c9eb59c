//! What the kernels need to know of an operator, beyond its arithmetic.

pub(crate) const MAX_INPUTS: usize = 4;
pub(crate) const MAX_OUTPUTS: usize = 3;
/// An operator's four fields, and one for segments.
pub(crate) const MAX_FIELDS: usize = 5;

pub(crate) struct Signature {
    /// Names for messages. The first input has the output's shape.
    pub inputs: &'static [&'static str],
    /// Inputs past this count may be left out, and then read as zero.
    pub required_inputs: usize,
    pub fields: usize,
    /// On the CPU they take the inputs' places, so none may take that of an optional input.
    pub outputs: usize,
    pub floats: bool,
    pub integers: bool,
    /// The levels of the tree are applied one by one, as the summation order demands. The state
    /// is the output.
    pub fixed_order: bool,
    /// A total holds a [`Gain`](super::Gain), which is too costly to keep for every step. Leaves are
    /// totalled from a [draft](super::Operator::draft_total), and scanned as a
    /// [loop](super::Operator::step) would scan them.
    pub has_gain: bool,
    /// A plain loop is as accurate as the tree, so a kernel may run one where that is faster.
    pub may_loop: bool,
    /// An element's position follows its inputs, and the last output is a position.
    pub positions: bool,
    /// `finish` is given the state before its element even in an inclusive scan.
    pub needs_state_before: bool,
    /// An input that an inclusive scan reads one step ahead. This also turns on `Element::tail`.
    pub reads_ahead: Option<usize>,
    /// Each output is one of the inputs, so their own type holds it exactly.
    pub selects: bool,
}

impl Signature {
    /// One float input, one field and one output.
    pub const PLAIN: Self = Self {
        inputs: &["x"],
        required_inputs: 1,
        fields: 1,
        outputs: 1,
        floats: true,
        integers: false,
        fixed_order: false,
        has_gain: false,
        may_loop: false,
        positions: false,
        needs_state_before: false,
        reads_ahead: None,
        selects: false,
    };

    /// The backward pass of an operator of one input that saves it and its output.
    pub const GRADIENT: Self =
        Self { inputs: &["upstream", "x", "y"], required_inputs: 3, fields: 2, ..Self::PLAIN };

    /// How many of an element's inputs are in use: the tensors, and then any position.
    pub const fn element_inputs(&self) -> usize {
        self.inputs.len() + self.positions as usize
    }

    /// Whether the operator takes floats, or else whether it takes integers.
    pub const fn takes(&self, floats: bool) -> bool {
        if floats { self.floats } else { self.integers }
    }

    pub const fn value_outputs(&self) -> usize {
        self.outputs - self.positions as usize
    }

    pub const fn is_position_output(&self, output: usize) -> bool {
        output >= self.value_outputs()
    }

    /// Panics on what the kernels cannot run. Every operator's is checked at compile time.
    pub const fn check(&self) {
        let inputs = self.inputs.len();
        let all_required = self.required_inputs == inputs;
        assert!(self.element_inputs() <= MAX_INPUTS, "too many inputs");
        assert!(0 < self.required_inputs && self.required_inputs <= inputs, "no such inputs");
        assert!(0 < self.fields && self.fields < MAX_FIELDS, "a state has up to four fields");
        assert!(self.outputs > self.positions as usize, "the first output is a value");
        assert!(self.outputs <= MAX_OUTPUTS, "too many outputs");
        assert!(
            all_required || self.outputs <= self.required_inputs,
            "an output would take the place of an optional input"
        );
        assert!(all_required || !self.positions, "a position cannot follow an optional input");
        if let Some(input) = self.reads_ahead {
            assert!(input != 0, "the first input may be overwritten before it is read ahead");
            assert!(input < inputs, "no such input to read ahead");
        }
    }
}
