//! Text, the browser, flame graphs and exports. Resolves nothing.
