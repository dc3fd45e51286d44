//! The scalars of LSQR, under the names of Paige and Saunders' paper (ACM TOMS 8, 1982).

/// The rotations that solve the bidiagonal problem, and the estimates that follow from them. The right-hand side has a norm of 1.
#[derive(Clone)]
pub(super) struct Recurrence {
    alpha: f64,
    rho_bar: f64,
    phi_bar: f64,
    /// The last entry above the diagonal of the triangular factor.
    theta: f64,
    /// The rotation from the right, and the last settled term, for ‖x‖.
    right: [f64; 3],
    settled_x_norm: f64,
    /// The norm of the last column of the triangular factor's inverse.
    direction_norm: f64,
    /// The largest such norm, which is about that of A's pseudoinverse.
    pub(super) inverse_norm: f64,
    /// The largest norm of a column of the bidiagonal, which is about A's largest singular value.
    largest_column: f64,
    frobenius_norm: f64,
    pub(super) x_norm: f64,
    step_norm: f64,
    gradient_norm: f64,
}

impl Recurrence {
    pub(super) fn new(alpha: f64) -> Self {
        Self {
            alpha,
            rho_bar: alpha,
            phi_bar: 1.0,
            theta: 0.0,
            right: [-1.0, 0.0, 0.0],
            settled_x_norm: 0.0,
            direction_norm: 0.0,
            inverse_norm: 0.0,
            largest_column: 0.0,
            frobenius_norm: 0.0,
            x_norm: 0.0,
            step_norm: 0.0,
            gradient_norm: alpha,
        }
    }

    /// Takes the next entries of the bidiagonal, and gives the factors of `w` for `x` and for itself.
    pub(super) fn advance(&mut self, alpha: f64, beta: f64) -> [f64; 2] {
        let column = self.alpha.hypot(beta);
        self.largest_column = self.largest_column.max(column);
        self.frobenius_norm = self.frobenius_norm.hypot(column);

        let rho = self.rho_bar.hypot(beta);
        let cos = self.rho_bar / rho;
        let sin = beta / rho;
        let phi = cos * self.phi_bar;
        self.direction_norm = (self.theta * self.direction_norm).hypot(1.0) / rho;
        self.inverse_norm = self.inverse_norm.max(self.direction_norm);
        self.step_norm = phi.abs() * self.direction_norm;
        self.alpha = alpha;
        self.theta = sin * alpha;
        self.rho_bar = -cos * alpha;
        self.phi_bar *= sin;
        self.gradient_norm = (self.theta * phi).abs();

        let [cos, sin, settled] = self.right;
        let rest = phi - sin * rho * settled;
        let gamma_bar = -cos * rho;
        let gamma = gamma_bar.hypot(self.theta);
        self.x_norm = self.settled_x_norm.hypot(rest / gamma_bar);
        self.right = [gamma_bar / gamma, self.theta / gamma, rest / gamma];
        self.settled_x_norm = self.settled_x_norm.hypot(rest / gamma);
        [phi / rho, self.theta / rho]
    }

    /// An estimate of ‖A‖. A has been scaled so that its largest entry is about 1.
    pub(super) fn a_norm(&self) -> f64 {
        self.frobenius_norm.max(1.0)
    }

    /// An estimate of A's condition number, in the directions that the iteration has met.
    pub(super) fn condition(&self) -> f64 {
        self.largest_column * self.inverse_norm
    }

    /// Whether the residual is at most this share of the right-hand side and of Ax, by their norms.
    pub(super) fn residual_is_within(&self, tolerance: f64) -> bool {
        self.phi_bar <= tolerance * (1.0 + self.a_norm() * self.x_norm)
    }

    /// Whether the residual is orthogonal to A's columns, to this tolerance.
    pub(super) fn gradient_is_within(&self, tolerance: f64) -> bool {
        self.gradient_norm <= tolerance * self.a_norm() * self.phi_bar
    }

    /// Whether the last step was at most this share of x.
    pub(super) fn step_is_within(&self, tolerance: f64) -> bool {
        self.step_norm <= tolerance * self.x_norm
    }
}
