//! Gives code other names, so that every view takes what shares a name for one thing.

use super::Profile;
use super::code::{Code, DsoId, Function, FunctionKind};
use crate::base::Name;

impl Profile {
    /// `dso_names` has one name for each [`DsoId`]. A function for which `function_name` gives a
    /// name is merged with the others of that name in its object, inlined or not.
    pub(crate) fn rename(
        &mut self,
        dso_names: &[Name],
        function_name: impl Fn(&Function) -> Option<Name>,
    ) {
        let code = &mut self.reader.code;
        code.dsos.clear();
        let intern = |name: &Name| DsoId(code.dsos.insert_full(name.clone()).0 as u32);
        let dsos: Vec<DsoId> = dso_names.iter().map(intern).collect();
        for object in &mut code.objects {
            object.dso = dsos[object.dso.index()];
        }
        // Merged functions lose the offsets by which source-less lines are labelled.
        let keeps_places = self.query.detail.lines;
        let renamed = |mut function: Function| {
            if let Some(name) = function_name(&function) {
                if !keeps_places || function.is_unnamed() {
                    (function.start, function.size) = (0, 0);
                }
                (function.name, function.kind) = (Some(name), FunctionKind::Named);
                function.signature = None;
            }
            function.dso = dsos[function.dso.index()];
            function
        };
        code.map_functions(renamed);
    }
}

impl Code {
    pub(crate) fn dso_count(&self) -> usize {
        self.dsos.len()
    }
}
